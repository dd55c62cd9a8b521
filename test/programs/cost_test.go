package programs

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"dyad/test/harness"
)

// BenchmarkStart reports what the library adds to the median start of a process.
func BenchmarkStart(b *testing.B) {
	node := harness.New(b, harness.Options{}).Nodes[0]
	program := harness.NeedProgram(b, "true")
	environments := [][]string{node.Linked().Env, node.Preloaded().Env}
	times := make([][]time.Duration, len(environments))
	for b.Loop() {
		for i, env := range environments {
			cmd, start := exec.Command(program), time.Now()
			cmd.Env = env
			must(b, cmd.Run())
			times[i] = append(times[i], time.Since(start))
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() * 1e3 }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), "plain-ms")
	b.ReportMetric(median(1)-median(0), "added-ms")
}

// BenchmarkOpen reports an open and its close as a multiple of libc's own.
func BenchmarkOpen(b *testing.B) {
	g := harness.Start(b, harness.Options{})
	node := g.Nodes[1]
	costs := build(b, "costs.c")
	must(b, os.Mkdir(node.Home+"/d", 0o755))
	must(b, os.WriteFile(node.Home+"/d/f", nil, 0o644))
	must(b, os.Symlink("d", node.Home+"/link"))
	must(b, os.Symlink("f", node.Home+"/d/link"))
	g.Nodes[0].Preloaded("sh", "-c", `seq 9 > "$0"; sleep 0.1`, g.Nodes[0].Producer+"/copy").OK()

	for _, c := range []struct{ name, call, path, immutable string }{
		{"absolute", "open", node.Home + "/d/f", "0"},
		{"relative", "open", "d/f", "0"},
		{"openat", "openat", "d/f", "0"},
		{"fopen", "fopen", node.Home + "/d/f", "0"},
		{"linked-directory", "open", node.Home + "/link/f", "0"},
		{"linked-file", "open", node.Home + "/d/link", "0"},
		{"copy", "open", node.Consumer + "/copy", "0"},
		{"immutable-copy", "open", node.Consumer + "/copy", "1"},
	} {
		b.Run(c.name, func(b *testing.B) {
			node.Dyad("fetch", node.Consumer+"/copy").OK()
			var plain, preloaded float64
			for b.Loop() {
				_, err := fmt.Sscan(node.Preloaded(costs, c.call, c.path).With("DYAD_IMMUTABLE="+c.immutable).OK(), &plain, &preloaded)
				must(b, err)
			}
			b.ReportMetric(preloaded, "ns/op")
			b.ReportMetric(preloaded/plain, "x-plain")
		})
	}
}

// BenchmarkLongListing reports ls -l of another node's files as a multiple of a local directory's.
func BenchmarkLongListing(b *testing.B) {
	for _, catalog := range []harness.Catalog{harness.Embedded, harness.Flux} {
		b.Run(string(catalog), func(b *testing.B) {
			g := harness.Start(b, harness.Options{Catalog: catalog})
			owner, other := g.Nodes[0], g.Nodes[1]
			publishNumbered(b, owner, "d", 20000)
			listings := []*harness.Cmd{owner.Command("ls", "-l", owner.Producer+"/d"), other.Preloaded("ls", "-l", other.Consumer+"/d"),
				other.Dyad("ls", other.Consumer+"/d"), other.Dyad("ls", "-l", other.Consumer+"/d")}
			times := make([][]time.Duration, len(listings))
			for b.Loop() {
				for i, listing := range listings {
					start := time.Now()
					listing.OK()
					times[i] = append(times[i], time.Since(start))
				}
			}
			median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() }
			b.ReportMetric(median(1)*1e9, "ns/op")
			b.ReportMetric(median(1)/median(0), "x-local")
			b.ReportMetric(median(3)/median(2), "x-dyad-ls")
		})
	}
}
