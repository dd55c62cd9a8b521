package faults

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"dyad/internal/local"
	"dyad/test/harness"
)

// smallDisks is for Options.Configure: node 1 gets a disk of 16 MiB.
func smallDisks(t *testing.T) func(*harness.Node) {
	return func(n *harness.Node) {
		if n.Rank == 1 {
			harness.MountSmall(t, n.Consumer, "16m")
		}
	}
}

func holds(t *testing.T, n *harness.Node, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(n.Consumer)
	must(t, err)
	var got []string
	for _, entry := range entries {
		if entry.Name() != local.PrivateDir {
			got = append(got, entry.Name())
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("node %s holds %q, want %q", n.Name, got, want)
	}
}

func TestTheConsumersDiskIsFull(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		options.Configure = smallDisks(t)
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		must(t, os.WriteFile(b.Consumer+"/own", make([]byte, 12*mib), 0o600))
		first, second := a.Produce("first", 10*mib, 0), a.Produce("second", 10*mib, 1)
		b.Preloaded("cat", b.Consumer+"/first").Fails("dyad: ", "free some room", "No space left on device")
		holds(t, b, "own")

		must(t, os.Remove(b.Consumer+"/own"))
		b.Consume("first", first)
		b.Consume("second", second)
		holds(t, b, "second")
	})
}

func TestCapacityEvictsTheLeastRecentlyUsedCopy(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Flags: []string{"--capacity=3M"}})
	a, b := g.Nodes[0], g.Nodes[1]
	b.Produce("original", 4*mib, 9)
	must(t, os.WriteFile(b.Consumer+"/own", make([]byte, 4*mib), 0o600))
	sums := map[string]string{}
	for seed, name := range []string{"a", "b", "c", "d"} {
		sums[name] = a.Produce(name, mib, byte(seed))
	}
	for _, name := range []string{"a", "b", "c", "a", "d"} {
		b.Consume(name, sums[name])
	}
	holds(t, b, "a", "c", "d", "original", "own")
	b.Consume("b", sums["b"])
	if status := b.Status(); status.Count("evictions") != 2 || status.Count("bytes_cached") != 3*mib {
		t.Errorf("want two evictions and 3 MiB of copies: %v", status.Fields)
	}
	a.Produce("huge", 4*mib, 0)
	b.Preloaded("cat", b.Consumer+"/huge").Fails("--capacity", "No space left on device")
}

func TestReadersNeverLoseTheRaceWithEviction(t *testing.T) {
	t.Parallel()
	workload := harness.Workload(t)
	g := harness.Start(t, harness.Options{Flags: []string{"--capacity=128K"}})
	a, b := g.Nodes[0], g.Nodes[1]
	var readers []*harness.Process
	for seed := range 4 {
		name := fmt.Sprint("/d", seed)
		must(t, os.Mkdir(a.Producer+name, 0o700))
		a.Preloaded(workload, "write", a.Producer+name, "300", "65536", fmt.Sprint(seed)).OK()
		readers = append(readers, b.Preloaded(workload, "read", b.Consumer+name, "300", "65536", fmt.Sprint(seed), "3").Start())
	}
	for _, reader := range readers {
		reader.OK()
	}
	harness.Eventually(t, "the copies fit", func() bool { return b.Status().Count("bytes_cached") <= 128<<10 })
}
