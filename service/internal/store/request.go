package store

// This file has the changes of names that the log decides on. A system call ends
// with its process, but a queued entry does not: it must not overtake what the
// next program does, such as a rerun that writes the same name.

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"dyad/internal/failure"
	"dyad/internal/mirror"
)

// requests are those that have been queued, and may not have been carried out here.
type requests struct {
	mu     sync.Mutex
	queued []queuedRequest
}

type queuedRequest struct {
	ticket mirror.Ticket
	// to is empty unless it is a rename or a link.
	name, to string
}

// Request has the log decide on an entry that changes names, and returns once
// every node acts on it. An entry with the token of an earlier one that was
// accepted changes nothing. If gaveUp says so first, it returns failure.ErrGaveUp.
func (d *Dir) Request(ctx context.Context, e mirror.Entry, token uint64, gaveUp func() bool) error {
	sp := d.Space
	e.Sum = cmp.Or(token, rand.Uint64())
	// A second round is for a catalog that has lost the entry.
	for !sp.Accepted(e.Sum) {
		e.Version = d.store.NewVersion(sp.Newest(e.Name))
		if !d.queueRequest(e, gaveUp) {
			return failure.ErrGaveUp
		} else if err := sp.commitRequests(ctx); err != nil {
			return err
		} else if refusal := sp.Refusal(e.Version); refusal != 0 {
			return failure.Plain(refusal)
		}
	}
	return nil
}

// queueRequest holds the lock, so that a call that begins after the program has
// gone either finds the request or is never overtaken by it.
func (d *Dir) queueRequest(e mirror.Entry, gaveUp func() bool) bool {
	sp, r := d.Space, &d.Space.requests
	r.mu.Lock()
	defer r.mu.Unlock()
	if gaveUp() {
		return false
	}
	sp.askedIn.Store(e.Version, d)
	if e.Kind == mirror.Move || e.Kind == mirror.Remove || e.Kind == mirror.RemoveDir {
		d.store.Keeper.Leaving(sp, e.Name)
	}
	r.queued = append(r.queued, queuedRequest{sp.Queue(e), e.Name, e.Text})
	return true
}

func (sp *Space) commitRequests(ctx context.Context) error {
	r, last := &sp.requests, sp.Queued()
	if err := sp.Commit(ctx, false); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queued = slices.DeleteFunc(r.queued, func(q queuedRequest) bool { return q.ticket <= last })
	return nil
}

// AwaitRequests returns once this node's requests for a name, and for those
// above and below it, have been carried out or refused.
func (sp *Space) AwaitRequests(ctx context.Context, name string) error {
	related := func(other string) bool {
		_, below := mirror.Below(other, name)
		_, above := mirror.Below(name, other)
		return name != "" && other != "" && (below || above)
	}
	r := &sp.requests
	r.mu.Lock()
	pending := slices.ContainsFunc(r.queued, func(q queuedRequest) bool { return related(q.name) || related(q.to) })
	r.mu.Unlock()
	if !pending {
		return nil
	}
	return sp.commitRequests(ctx)
}
