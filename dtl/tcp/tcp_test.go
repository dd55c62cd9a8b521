package tcp_test

import (
	"strings"
	"testing"

	"dyad/dtl"
	"dyad/dtl/dtltest"
	"dyad/dtl/tcp"
)

func TestTransport(t *testing.T) { dtltest.Run(t, tcp.Backend(), dtl.Config{}) }

func BenchmarkTransport(b *testing.B) { dtltest.Benchmark(b, tcp.Backend(), dtl.Config{}) }

func TestMissingDeviceNamesThoseThatExist(t *testing.T) {
	_, err := tcp.Open(dtl.Config{Device: "nosuch0"})
	if err == nil || !strings.Contains(err.Error(), "nosuch0") || !strings.Contains(err.Error(), "lo") {
		t.Fatalf("got %v", err)
	}
}
