package faults

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestStatDoesNotWaitForAnotherProgramsFetch(t *testing.T) {
	t.Parallel()
	network := harness.NewNetwork(t, 1)
	g := harness.Start(t, harness.Options{Mode: "tcp", Configure: network.Join})
	consumer, owner := g.Nodes[0], g.Nodes[1]
	owner.Produce("f", largeSize, 0)
	// The fetch outlasts the test's patience.
	network.Throttle(owner, "16mbit")
	consumer.Checksum("f").Within(2 * harness.Patience).Start()
	harness.Eventually(t, "the fetch has begun", func() bool { return arrived(consumer) > 0 })
	consumer.Preloaded("stat", "-c", "%s", consumer.Consumer+"/f").Start().Prints(fmt.Sprintln(largeSize))
	isAbsent(t, consumer.Consumer+"/f")
}

func TestStatEndsWhileAnotherProgramsFetchIsStalled(t *testing.T) {
	t.Parallel()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.Start(t, harness.Options{Catalog: catalog, Mode: "tcp"})
		// The consumer holds the embedded catalog, so that only the owner freezes.
		consumer, owner := g.Nodes[0], g.Nodes[1]
		want := owner.Produce("f", largeSize, 0)
		reader := freezeMidway(t, owner, consumer, "f")
		stat := consumer.Preloaded("stat", "-c", "%s", consumer.Consumer+"/f").With("DYAD_TIMEOUT=1").Start()
		if stat.Wait().Status == 0 {
			stat.Prints(fmt.Sprintln(largeSize))
		} else {
			stat.Fails("dyad: ", "timed out")
		}
		// A stat that had waited for the fetch would have ended only with its failure.
		owner.Signal(unix.SIGCONT)
		reader.Prints(want)
	})
}
