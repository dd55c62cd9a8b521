//go:build flux

package fluxrpc

import (
	"os"
	"sync/atomic"
	"testing"

	"dyad/dtl"
	"dyad/dtl/dtltest"
	"dyad/internal/flux/fluxtest"
)

// acrossRanks opens each Transport on another leaf than the one before.
func acrossRanks(t testing.TB) dtl.Backend {
	variables := []string{"DYAD_TEST_URI1", "DYAD_TEST_URI2"}
	if !dtltest.InPeer() {
		instance := fluxtest.Start(t, 3)
		for i, name := range variables {
			t.Setenv(name, instance.URI(i+1))
		}
	}
	var opened atomic.Int64
	backend := Backend("")
	backend.Open = func(config dtl.Config) (dtl.Transport, error) {
		return Backend(os.Getenv(variables[opened.Add(1)%2])).Open(config)
	}
	return backend
}

func TestSuite(t *testing.T)      { dtltest.Run(t, acrossRanks(t), dtl.Config{}) }
func BenchmarkSuite(b *testing.B) { dtltest.Benchmark(b, acrossRanks(b), dtl.Config{}) }

func FuzzParseAddr(f *testing.F) {
	for _, addr := range []string{"1/dyad1-A", "0/kvs", "4294967295/dyad1-A", "0/dyad1-A.b", ""} {
		f.Add(addr)
	}
	f.Fuzz(func(t *testing.T, addr string) {
		rank, service, err := parseAddr(addr)
		if err == nil && (rank >= 1<<31 || service[:len(servicePrefix)] != servicePrefix) {
			t.Errorf("%q leads to %s on rank %d", addr, service, rank)
		}
	})
}
