package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"dyad/test/harness"
)

// Between two rounds of chaos, a node goes for good, disk and all. Every name
// must still have its last version, and the next round changes those names too.
func TestChaosWithLostNodes(t *testing.T) {
	for _, catalog := range []harness.Catalog{harness.Embedded, harness.Flux} {
		for _, keptBy := range []string{"replicas", "destination"} {
			t.Run(string(catalog)+"/"+keptBy, func(t *testing.T) {
				t.Parallel()
				c := newChaos(t, harness.Options{Catalog: catalog, Mode: *chaosMode})
				rule := []string{"keep", c.Nodes[0].Producer, "--replicas=1"}
				if keptBy == "destination" {
					rule = append(rule[:2], c.Dir+"/saved", "--delete")
				}
				c.Nodes[0].Dyad(rule...).OK()
				random := rand.New(rand.NewPCG(*chaosSeed, 0))
				for len(c.Nodes) > 2 && !t.Failed() {
					c.round(random, *chaosFaults/3)
					c.Nodes[random.IntN(len(c.Nodes))].Dyad("keep", "--wait").OK()
					c.lose(random)
					c.audit()
				}
				c.Nodes[0].Dyad("keep", "--wait").OK()
				t.Logf("seed %d: %v", *chaosSeed, c.tally)
			})
		}
	}
}

// lose also removes the other nodes' copies, so that only what was kept is left of its files.
func (c *chaos) lose(random *rand.Rand) {
	if clean := c.Nodes[0].Dyad("clean", "--copies", "--now"); len(c.Nodes) == chaosNodes {
		clean.OK()
	} else {
		clean.Fails("does not answer")
	}
	// A Flux instance ends with rank 0.
	first := map[harness.Catalog]int{harness.Flux: 1}[c.Catalog]
	n := c.Nodes[first+random.IntN(len(c.Nodes)-first)]
	for _, h := range c.names {
		if h.last().node == n.Rank {
			c.count("last written on a lost node")
		}
	}
	c.t.Logf("%s: node %d is lost", time.Now().Format(clock), n.Rank)
	n.Lose()
	c.lost[n.Rank] = true
	c.Group = c.For(c.t)
	c.Nodes = slices.DeleteFunc(c.Nodes, func(other *harness.Node) bool { return other.Rank == n.Rank })
	for _, actors := range []*[]*actor{&c.writers, &c.waiters, &c.probers, &c.streamers} {
		*actors = slices.DeleteFunc(*actors, func(a *actor) bool { return a.node.Rank == n.Rank })
	}
}
