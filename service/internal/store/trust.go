package store

// A node answers some questions from its mirror without reading the catalog
// first: about the files that it owns and, while the log shows a lease of its,
// about where a new file goes or what a directory holds. In return, whoever
// changes such a thing has that node catch up before the call returns. A node
// that cannot be reached stops trusting its mirror within trustTime.

import (
	"context"
	"sync"
	"time"

	"dyad/internal/failure"
	"dyad/internal/retry"
)

// trustTime is how far a mirror that is trusted may lag.
const trustTime = 500 * time.Millisecond

// Trusted reports whether the mirror is recent enough to answer for this node's files.
func (sp *Space) Trusted() bool { return !sp.store.Posix || sp.FreshWithin(trustTime) }

func (sp *Space) tellConcerned(ctx context.Context) error {
	concerned := sp.Concerned()
	if len(concerned) == 0 {
		return nil
	}
	var calls sync.WaitGroup
	for node, mark := range concerned {
		calls.Go(func() {
			if sp.tell(ctx, node) {
				sp.Told(node, mark)
			}
		})
	}
	if calls.Wait(); ctx.Err() != nil {
		return failure.Interrupted(ctx, "another node has yet to hear of it")
	}
	return nil
}

// PassOn returns once no node would contradict what this one's mirror shows of a
// name. The node that changed it sees to that too, but may be slow, or dead.
func (sp *Space) PassOn(ctx context.Context, name string) {
	var calls sync.WaitGroup
	for node, changed := range sp.Unheard(name) {
		calls.Go(func() { sp.catchUp(ctx, node, changed, false) })
	}
	calls.Wait()
}

// catchUp has a node read the log, or failing that, waits until it no longer
// trusts a mirror from before a change.
func (sp *Space) catchUp(ctx context.Context, node string, changed time.Time, endLeases bool) (done, answered bool) {
	s, asked := sp.store, time.Now()
	asking, cancel := context.WithDeadline(ctx, changed.Add(trustTime))
	defer cancel()
	down, err := s.Peers.CatchUp(asking, node, sp.Namespace, endLeases)
	if err == nil {
		s.downSince.Delete(node)
		sp.CaughtUp(node, asked)
		return true, true
	}
	// What it has promised to programs outlasts it a little.
	until := changed.Add(trustTime + leaseTime)
	if down {
		since, _ := s.downSince.LoadOrStore(node, time.Now())
		until = since.(time.Time).Add(leaseTime)
	}
	return retry.Sleep(ctx, time.Until(until)) == nil, false
}

// tell returns true once a node no longer acts on what its mirror showed before.
func (sp *Space) tell(ctx context.Context, node string) bool {
	if done, answered := sp.catchUp(ctx, node, time.Now(), true); answered || !done {
		return done
	}
	for _, lease := range sp.Leases() {
		if lease.Owner == node {
			sp.queueEndOfLease(node, lease.Version)
			sp.Send()
		}
	}
	return true
}

// CatchUp is the other side of catchUp.
func (sp *Space) CatchUp(ctx context.Context, endLeases bool) error {
	if endLeases && sp.EndLeases() {
		if err := sp.Flush(ctx, sp.Queued()); err != nil {
			return err
		}
	}
	if err := sp.Sync(ctx); err != nil {
		return err
	}
	sp.outwaitLeases()
	return nil
}
