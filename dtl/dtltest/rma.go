package dtltest

import (
	"testing"

	"dyad/dtl"
)

// variants are both directions with both kinds of progress, by name.
func variants(config dtl.Config, yield func(string, dtl.Config)) {
	for _, progress := range []string{"sleep", "spin"} {
		for _, config.Direction = range []dtl.Direction{dtl.Push, dtl.Pull} {
			config.Spin = progress == "spin"
			yield(string(config.Direction)+"-"+progress, config)
		}
	}
}

// RunRMA is Run in both directions and with both kinds of progress.
func RunRMA(t *testing.T, backend dtl.Backend, config dtl.Config) {
	variants(config, func(name string, config dtl.Config) {
		t.Run(name, func(t *testing.T) { Run(t, backend, config) })
	})
}

// BenchmarkRMA is Benchmark in both directions and with both kinds of progress.
func BenchmarkRMA(b *testing.B, backend dtl.Backend, config dtl.Config) {
	variants(config, func(name string, config dtl.Config) {
		b.Run(name, func(b *testing.B) { Benchmark(b, backend, config) })
	})
}
