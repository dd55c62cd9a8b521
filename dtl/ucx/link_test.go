//go:build ucx

package ucx

import (
	"io"
	"testing"
	"time"

	"dyad/dtl"
	"dyad/dtl/rdma"
)

// hangUp closes from's endpoint to a peer, as a deadline does. If there is none,
// it makes one first, which the peer then never hears from.
func hangUp(t *testing.T, from, to dtl.Transport) {
	t.Helper()
	links := &from.(*transport).current.Load().fabric.links
	p, err := links.Acquire(to.Addr())
	if err != nil {
		t.Fatal(err)
	}
	links.Release(p, true)
}

// settles allows for a few errors, and then wants fetches to keep working.
func settles(t *testing.T, consumer, owner dtl.Transport) {
	t.Helper()
	for failed, inARow := 0, 0; inARow < 3; {
		err := consumer.Fetch(t.Context(), owner.Addr(), nil, io.Discard)
		if inARow++; err == nil {
			continue
		}
		inARow = 0
		if failed++; failed > 3 {
			t.Fatalf("the two do not get back in step: %v", err)
		}
	}
}

// UCX pairs endpoints by how many each side has made, so one that a peer missed
// shifts all later pairs.
func TestPeersRecoverAfterAMissedConnection(t *testing.T) {
	configs := map[string]dtl.Config{"shm": {FastOnly: true}, "tcp": {NoSharedMemory: true}}
	if ports, _ := rdma.Ports(); len(ports) > 0 {
		configs = map[string]dtl.Config{"verbs": {Device: ports[0], FastOnly: true, NoSharedMemory: true}}
	}
	const consumer, owner = 0, 1
	for network, config := range configs {
		config.Timeout = 3 * time.Second
		for name, c := range map[string]struct{ ahead, hangsUp int }{
			"consumer ahead, consumer hangs up": {consumer, consumer},
			"consumer ahead, owner hangs up":    {consumer, owner},
			"owner ahead, consumer hangs up":    {owner, consumer},
			"owner ahead, owner hangs up":       {owner, owner},
		} {
			t.Run(network+"/"+name, func(t *testing.T) {
				sides := []dtl.Transport{mustOpen(t, config), mustOpen(t, config)}
				hangUp(t, sides[c.ahead], sides[1-c.ahead])
				settles(t, sides[consumer], sides[owner])
				hangUp(t, sides[c.hangsUp], sides[1-c.hangsUp])
				settles(t, sides[consumer], sides[owner])
				settles(t, sides[owner], sides[consumer])
			})
		}
	}
}
