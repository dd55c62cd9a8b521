//go:build !flux

package main

import (
	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/dtl"
)

const fluxLinked = false

func fluxBackends(string) []dtl.Backend { return nil }

func fluxVersion() string { return "" }

func inspectFlux(string) (fluxInstance, error) { return fluxInstance{}, errNoFlux }

func openFluxCatalog(string, zerolog.Logger) (catalog.Catalog, error) { return nil, errNoFlux }
