//go:build margo

package margo

import (
	"testing"

	"dyad/dtl"
	"dyad/dtl/dtltest"
)

var tried = []string{"ofi+tcp", "na+sm", "ucx+tcp"}

func TestSuite(t *testing.T) {
	for _, protocol := range tried {
		t.Run(protocol, func(t *testing.T) { dtltest.RunRMA(t, Backend(), dtl.Config{Protocol: protocol}) })
	}
}

func BenchmarkSuite(b *testing.B) {
	for _, protocol := range tried {
		b.Run(protocol, func(b *testing.B) { dtltest.BenchmarkRMA(b, Backend(), dtl.Config{Protocol: protocol}) })
	}
}

func TestDescribe(t *testing.T) { t.Log(Backend().Describe()) }
