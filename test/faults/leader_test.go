package faults

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

type leaderFault struct {
	name       string
	begin, end func(*harness.Node)
}

// leaderFaults starts with the only one that a leader does not come back from.
func leaderFaults(network *harness.Network) []leaderFault {
	return []leaderFault{
		{"killed", (*harness.Node).Kill, (*harness.Node).Revive},
		{"frozen", func(n *harness.Node) { n.Signal(unix.SIGSTOP) }, func(n *harness.Node) { n.Signal(unix.SIGCONT) }},
		{"cut", network.Cut, network.Mend},
	}
}

func callsLeaderOver(t testing.TB, n *harness.Node, mode string) {
	t.Helper()
	harness.Eventually(t, "node "+n.Name+" calls the leader over "+mode, func() bool { return strings.HasPrefix(n.Status().CatalogDTL, mode) })
}

func TestTheCatalogUsesTheChosenTransport(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		callsLeaderOver(t, g.Nodes[1], options.Mode)
	})
}

func TestAnotherNodeTakesOverFromTheLeader(t *testing.T) {
	t.Parallel()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		t.Parallel()
		network := harness.NewNetwork(t, 1)
		g := harness.Start(t, harness.Options{Catalog: catalog, Nodes: 3, Mode: "tcp", Flags: []string{"--posix"}, Network: network})
		for i, fault := range leaderFaults(network)[1:] {
			old := g.Leader()
			a, b := g.Nodes[(old.Rank+1)%3], g.Nodes[(old.Rank+2)%3]
			callsLeaderOver(t, a, "tcp")
			callsLeaderOver(t, b, "tcp")
			mkdir := func(n *harness.Node, name string) *harness.Cmd {
				return n.Preloaded("mkdir", fmt.Sprint(n.Producer, "/", name, i))
			}
			mkdir(old, "before").OK()
			fault.begin(old)
			late := mkdir(old, "contested")
			mkdir(a, "before").Fails("File exists")
			mkdir(a, "contested").OK()
			b.Consume(fmt.Sprint("f", i), a.Produce(fmt.Sprint("f", i), 100, 0))
			harness.Eventually(t, "another node leads", func() bool {
				return strings.Count(a.Log()+b.Log()+old.Log(), "this node leads") > i+1
			})
			fault.end(old)
			late.Fails("File exists")
			if g.Leader() == old {
				t.Errorf("node %s leads again", old.Name)
			}
		}
	})
}

// A node that misses all this finds only a snapshot, from which most of it is forgotten.
func TestANodeThatWasDownCatchesUpFromASnapshot(t *testing.T) {
	t.Parallel()
	churn := harness.Compile(t, "testdata/churn.c")
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		t.Parallel()
		g := harness.Start(t, harness.Options{Catalog: catalog, Mode: "tcp", Flags: []string{"--posix"}, TempDir: "/dev/shm"})
		up, down := g.Nodes[0], g.Nodes[1]
		shell := func(n *harness.Node, script string) string {
			return n.Preloaded("sh", "-ec", script).In(n.Producer).OK()
		}
		shell(up, "echo 1 > copied; echo 2 > renamed-copy")
		shell(down, "mkdir d; for f in d/f kept removed replaced renamed; do echo $f > $f; done; cat copied renamed-copy")
		down.Stop()
		shell(up, "rm copied removed; mv renamed-copy copy; mv d e; mv renamed moved; echo new > replaced")
		up.Preloaded(churn, up.Producer, "8000").OK()
		harness.Eventually(t, "the log is short", func() bool { return logSize(t, g) < 1<<20 })
		down.Start()
		for _, n := range []*harness.Node{down, up} {
			if got := shell(n, "grep -r . | sort"); got != "copy:2\ne/f:d/f\nkept:kept\nmoved:renamed\nreplaced:new\n" {
				t.Errorf("node %s has:\n%s", n.Name, got)
			}
		}
		if got := down.Command("ls", down.Producer).OK(); got != "copy\ne\nkept\nmoved\nreplaced\n" {
			t.Errorf("its disk has:\n%s", got)
		}
	})
}

// logSize returns the bytes that the catalog stores for the default namespace.
func logSize(t *testing.T, g *harness.Group) (size int64) {
	if g.Catalog == harness.Flux {
		return int64(len(g.Nodes[0].Command("flux", "kvs", "get", "--raw", "-N", "dyad", "dyad2-tail").OK()))
	}
	logs, err := os.ReadDir(g.Dir + "/group/dyad/logs")
	must(t, err)
	for _, log := range logs {
		info, err := log.Info()
		must(t, err)
		size += info.Size()
	}
	return size
}

// BenchmarkTakeover times a mkdir that another node starts just after the leader has failed.
func BenchmarkTakeover(b *testing.B) {
	for _, catalog := range []harness.Catalog{harness.Flux, harness.Embedded} {
		for _, mode := range modes {
			if mode == "flux_rpc" && catalog != harness.Flux {
				continue
			}
			b.Run(fmt.Sprint(catalog, "-", mode), func(b *testing.B) {
				network := harness.NewNetwork(b, 1)
				g := harness.Start(b, harness.Options{Catalog: catalog, Nodes: 3, Mode: mode, Flags: []string{"--posix"}, Network: network})
				for _, fault := range leaderFaults(network) {
					old := g.Leader()
					other := g.Nodes[(old.Rank+1)%3]
					other.Preloaded("mkdir", other.Producer+"/before-"+fault.name).OK()
					callsLeaderOver(b, other, mode)
					fault.begin(old)
					began := time.Now()
					other.Preloaded("mkdir", other.Producer+"/"+fault.name).OK()
					b.ReportMetric(time.Since(began).Seconds(), "s/"+fault.name)
					fault.end(old)
				}
			})
		}
	}
}
