package keep

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

// The managed directories are in memory, and the destination is on the disk of /tmp.
func eachBenchmark(b *testing.B, run func(b *testing.B, options harness.Options, dest string)) {
	for _, catalog := range []harness.Catalog{harness.Embedded, harness.Flux} {
		b.Run(string(catalog), func(b *testing.B) {
			run(b, harness.Options{Catalog: catalog, TempDir: "/dev/shm", Mode: "tcp"}, b.TempDir())
		})
	}
}

// compare runs two pieces of work in turn, and reports the medians of their times and of their ratios.
func compare(b *testing.B, rounds int, with, without func(round int) float64) {
	var withs, withouts, ratios []float64
	for round := range rounds {
		var a, z float64
		if round%2 == 0 {
			a, z = with(round), without(round)
		} else {
			z, a = without(round), with(round)
		}
		withs, withouts, ratios = append(withs, a), append(withouts, z), append(ratios, a/z)
	}
	for unit, values := range map[string][]float64{"ms/with": withs, "ms/without": withouts} {
		b.ReportMetric(1000*slices.Sorted(slices.Values(values))[rounds/2], unit)
	}
	slices.Sort(ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ratios[rounds/2], "multiple")
	b.ReportMetric(ratios[rounds/4], "multiple-q1")
	b.ReportMetric(ratios[rounds*3/4], "multiple-q3")
}

// timed runs testdata/timed.c, and returns the seconds that it prints.
func timed(b *testing.B, cmd *harness.Cmd) float64 {
	seconds, err := strconv.ParseFloat(strings.TrimSpace(cmd.OK()), 64)
	must(b, err)
	return seconds
}

// The mean time of a close, while the same node works off the files just closed and a backlog of 512 MiB.
func BenchmarkCloseWhileKeeping(b *testing.B) {
	program := harness.Compile(b, "testdata/timed.c", "-O2")
	for _, how := range []string{"destination", "replicas"} {
		for _, files := range []struct{ count, size int }{{4000, 4 << 10}, {300, 1 << 20}, {12, 28 << 20}} {
			b.Run(fmt.Sprintf("%s/%dx%dKiB", how, files.count, files.size>>10), func(b *testing.B) {
				eachBenchmark(b, func(b *testing.B, options harness.Options, dest string) {
					a := harness.Start(b, options).Nodes[0]
					write := func(dir string, count, size int) *harness.Cmd {
						return a.Preloaded(program, "write", a.Producer+"/"+dir, strconv.Itoa(count), strconv.Itoa(size))
					}
					rule := map[string]string{"destination": dest + "/saved", "replicas": "--replicas=1"}[how]
					run := func(keeps bool) float64 {
						write("backlog", 8, 64<<20).OK()
						if keeps {
							a.Dyad("keep", a.Producer, rule).OK()
						}
						seconds := timed(b, write("timed", files.count, files.size))
						if keeps {
							if rows := a.GroupStatus(); rows[0].Count("keep_outstanding_files")+rows[1].Count("keep_outstanding_files") == 0 {
								b.Error("the work ran out while closes were timed")
							}
							a.Dyad("keep", "--cancel", a.Producer).OK()
						}
						a.Dyad("clean").OK()
						must(b, os.RemoveAll(dest+"/saved"))
						a.Command("sync").OK()
						return seconds
					}
					compare(b, 35, func(int) float64 { return run(true) }, func(int) float64 { return run(false) })
				})
			})
		}
	}
}

// Two owners have 4 files of 256 MiB each.
func BenchmarkKeepAndWait(b *testing.B) {
	program := harness.Compile(b, "testdata/timed.c", "-O2")
	eachBenchmark(b, func(b *testing.B, options harness.Options, dest string) {
		g := harness.Start(b, options)
		a := g.Nodes[0]
		for _, n := range g.Nodes {
			n.Preloaded(program, "write", n.Producer+"/"+n.Name, "4", strconv.Itoa(256<<20)).OK()
		}
		measure := func(commands ...*harness.Cmd) float64 {
			must(b, os.RemoveAll(dest))
			must(b, os.Mkdir(dest, 0o700))
			a.Command("sync").OK()
			began := time.Now()
			var running []*harness.Process
			for _, cmd := range commands {
				running = append(running, cmd.Start())
			}
			for _, p := range running {
				p.OK()
			}
			return time.Since(began).Seconds()
		}
		copyOf := func(n *harness.Node) *harness.Cmd {
			return n.Command("sh", "-ec", `cp -r "$0" "$1"; sync "$1"/"$2"/*`, n.Producer+"/"+n.Name, dest, n.Name)
		}
		compare(b, 21, func(int) float64 {
			seconds := measure(a.Dyad("keep", "--wait", a.Producer, dest))
			a.Dyad("keep", "--cancel", a.Producer).OK()
			return seconds
		}, func(int) float64 { return measure(copyOf(a), copyOf(g.Nodes[1])) })
		b.ReportMetric(float64(a.Status().BytesServed+g.Nodes[1].Status().BytesServed), "bytes-between-nodes")
	})
}

// Two groups, of which one records, each fetch and read 2,000 files of 4 KiB.
func BenchmarkSmallFetchesWithATrace(b *testing.B) {
	program := harness.Compile(b, "testdata/timed.c", "-O2")
	for name, readAhead := range map[string]string{"read_ahead": "1", "one_by_one": "0"} {
		b.Run(name, func(b *testing.B) {
			eachBenchmark(b, func(b *testing.B, options harness.Options, _ string) {
				fetchIn := func(g *harness.Group) func(int) float64 {
					return func(round int) float64 {
						a, z, dir := g.Nodes[0], g.Nodes[1], "/"+strconv.Itoa(round)
						a.Preloaded(program, "write", a.Producer+dir, "2000", "4096").OK()
						defer a.Dyad("clean").OK()
						return timed(b, z.Preloaded(program, "read", z.Consumer+dir, "2000", "4096").With("DYAD_READ_AHEAD="+readAhead))
					}
				}
				plain := harness.Start(b, options)
				options.Flags = []string{"--trace"}
				compare(b, 61, fetchIn(harness.Start(b, options)), fetchIn(plain))
			})
		})
	}
}
