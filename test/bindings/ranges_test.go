package bindings

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"dyad/client"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/test/harness"
)

// BenchmarkRange times random unaligned 64 KiB reads of a remote 1 GiB file on
// tmpfs against a raw TCP exchange. Each figure is the best of the rounds, of
// 2,000 reads each, that -benchtime allows.
func BenchmarkRange(b *testing.B) {
	const size, length, reads = 1 << 30, 64 << 10, 2000
	g := harness.Start(b, harness.Options{Mode: "tcp", TempDir: "/dev/shm"})
	owner, reader := g.Nodes[0], g.Nodes[1]
	owner.Preloaded(harness.Workload(b), "write", owner.Producer, "1", strconv.Itoa(size)).OK()

	inC := func(program, dir string) func() time.Duration {
		return func() time.Duration {
			elapsed, _ := time.ParseDuration(reader.Linked(program, dir+"/f0", strconv.Itoa(reads)).OK() + "ns")
			return elapsed
		}
	}
	inGo := func(options ...client.Option) func() time.Duration {
		file := reader.Open("f0", options...)
		buffer := make([]byte, length)
		return func() time.Duration {
			start := time.Now()
			for range reads {
				if _, err := file.ReadAt(buffer, rand.Int64N(size-length)); err != nil {
					b.Fatal(err)
				}
			}
			return time.Since(start)
		}
	}
	ways := map[string]func() time.Duration{
		"raw":       inC(link(b, "wire.c", "-O2"), owner.Producer),
		"c":         inC(link(b, "ranges.c", "-O2", "-ldyad_client"), reader.Consumer),
		"go":        inGo(),
		"go-direct": inGo(client.WithTransport(tcp.Backend(), dtl.Config{})),
	}
	best := map[string]time.Duration{}
	for b.Loop() {
		for name, way := range ways {
			if elapsed := way(); best[name] == 0 || elapsed < best[name] {
				best[name] = elapsed
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, elapsed := range best {
		b.ReportMetric(elapsed.Seconds()*1e6/reads, name+"-µs")
		if name != "raw" {
			b.ReportMetric(elapsed.Seconds()/best["raw"].Seconds(), name+"/raw")
		}
	}
}
