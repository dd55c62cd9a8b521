//go:build ucx

package ucx

import (
	"io"
	"testing"
	"time"

	"dyad/dtl"
	"dyad/dtl/rdma"
)

// linkConfigs gives verbs where there is a device, as only there UCX pairs endpoints.
func linkConfigs() map[string]dtl.Config {
	const timeout = 3 * time.Second
	if ports, _ := rdma.Ports(); len(ports) > 0 {
		return map[string]dtl.Config{"verbs": {Timeout: timeout, Device: ports[0], FastOnly: true, NoSharedMemory: true}}
	}
	return map[string]dtl.Config{"shm": {Timeout: timeout, FastOnly: true}, "tcp": {Timeout: timeout, NoSharedMemory: true}}
}

// connect finds or makes from's endpoint to a peer. hangUp gives it up, as a deadline does.
func connect(t *testing.T, from, to dtl.Transport) (hangUp func()) {
	t.Helper()
	links := &from.(*transport).current.Load().fabric.links
	p, err := links.Acquire(to.Addr())
	if err != nil {
		t.Fatal(err)
	}
	return func() { links.Release(p, true) }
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
	const consumer, owner = 0, 1
	for network, config := range linkConfigs() {
		for name, c := range map[string]struct{ ahead, hangsUp int }{
			"consumer ahead, consumer hangs up": {consumer, consumer},
			"consumer ahead, owner hangs up":    {consumer, owner},
			"owner ahead, consumer hangs up":    {owner, consumer},
			"owner ahead, owner hangs up":       {owner, owner},
		} {
			t.Run(network+"/"+name, func(t *testing.T) {
				sides := []dtl.Transport{mustOpen(t, config), mustOpen(t, config)}
				connect(t, sides[c.ahead], sides[1-c.ahead])()
				settles(t, sides[consumer], sides[owner])
				connect(t, sides[c.hangsUp], sides[1-c.hangsUp])()
				settles(t, sides[consumer], sides[owner])
				settles(t, sides[owner], sides[consumer])
			})
		}
	}
}

// If an endpoint closed between sending its request to connect and getting the
// peer's, UCX would answer from a second one, and the peer would abort.
func TestHangingUpWhileBothSidesConnect(t *testing.T) {
	for network, config := range linkConfigs() {
		t.Run(network, func(t *testing.T) {
			hasty, patient := mustOpen(t, config), mustOpen(t, config)
			for round := range 200 {
				ours := connect(t, hasty, patient)
				closed := make(chan struct{})
				time.AfterFunc(time.Duration(round%25)*400*time.Microsecond, func() { ours(); close(closed) })
				theirs := connect(t, patient, hasty)
				<-closed
				time.Sleep(20 * time.Millisecond)
				theirs()
			}
			settles(t, hasty, patient)
			settles(t, patient, hasty)
		})
	}
}
