//go:build flux

package peer

import (
	"testing"

	"dyad/dtl/fluxrpc"
	"dyad/internal/flux/fluxtest"
	"dyad/internal/settings"
)

func TestRestartsOverFlux(t *testing.T) {
	testRestarts(t, settings.FluxRPC, fluxrpc.Backend(fluxtest.Start(t, 1).URI(0)))
}
