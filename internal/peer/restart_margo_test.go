//go:build margo

package peer

import (
	"testing"

	"dyad/dtl/margo"
)

func TestRestartsOverMargo(t *testing.T) {
	for _, mode := range []string{"margo:ofi+tcp", "margo:na+sm"} {
		t.Run(mode, func(t *testing.T) { testRestarts(t, mode, margo.Backend()) })
	}
}
