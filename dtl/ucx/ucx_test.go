//go:build ucx

package ucx

import (
	"testing"

	"dyad/dtl"
	"dyad/dtl/dtltest"
)

// lanes are values of UCX_TLS.
var lanes = []struct{ name, tls string }{{"shm", "sm"}, {"tcp", "tcp"}}

func TestSuite(t *testing.T) {
	for _, lane := range lanes {
		t.Run(lane.name, func(t *testing.T) {
			t.Setenv("UCX_TLS", lane.tls)
			dtltest.RunRMA(t, Backend(), dtl.Config{})
		})
	}
}

func BenchmarkSuite(b *testing.B) {
	for _, lane := range lanes {
		b.Run(lane.name, func(b *testing.B) {
			b.Setenv("UCX_TLS", lane.tls)
			dtltest.BenchmarkRMA(b, Backend(), dtl.Config{})
		})
	}
}
