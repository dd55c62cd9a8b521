//go:build ucx

package peer

import (
	"testing"

	"dyad/dtl/ucx"
	"dyad/internal/settings"
)

func TestRestartsOverUCX(t *testing.T) {
	for _, transports := range []string{"sm", "tcp"} {
		t.Run(transports, func(t *testing.T) {
			t.Setenv("UCX_TLS", transports)
			testRestarts(t, settings.UCX, ucx.Backend())
		})
	}
}
