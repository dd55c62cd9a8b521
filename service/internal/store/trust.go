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

// tell returns true once a node no longer acts on what its mirror showed before.
func (sp *Space) tell(ctx context.Context, node string) bool {
	s, began := sp.store, time.Now()
	asking, cancel := context.WithTimeout(ctx, trustTime)
	defer cancel()
	down, err := s.Peers.CatchUp(asking, node, sp.Namespace)
	if err == nil {
		s.downSince.Delete(node)
		return true
	}
	// What it has promised to programs outlasts it a little.
	until := began.Add(trustTime + leaseTime)
	if down {
		since, _ := s.downSince.LoadOrStore(node, time.Now())
		until = since.(time.Time).Add(leaseTime)
	}
	if retry.Sleep(ctx, time.Until(until)) != nil {
		return false
	}
	for _, lease := range sp.Leases() {
		if lease.Owner == node {
			sp.queueEndOfLease(node, lease.Version)
			sp.Send()
		}
	}
	return true
}

// CatchUp is the other side of tell.
func (sp *Space) CatchUp(ctx context.Context) error {
	if sp.EndLeases() {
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
