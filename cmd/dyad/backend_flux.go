//go:build flux

package main

import (
	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/catalog/fluxkvs"
	"dyad/dtl"
	"dyad/dtl/fluxrpc"
	"dyad/internal/flux"
)

const fluxLinked = true

func fluxBackends(uri string) []dtl.Backend {
	if uri == "" {
		return nil
	}
	return []dtl.Backend{fluxrpc.Backend(uri)}
}

func fluxVersion() string { return flux.Version() }

func inspectFlux(uri string) (fluxInstance, error) {
	instance, err := flux.Inspect(uri)
	return fluxInstance{instance.Rank, instance.Size, instance.SeveralHosts, instance.Upstream}, err
}

func openFluxCatalog(uri string, log zerolog.Logger) (catalog.Catalog, error) {
	return fluxkvs.Open(uri, log)
}
