package leader

import (
	"context"
	"slices"
	"time"
)

const (
	// awaitTime bounds an opAwait, and briefTime one that must also hear of other things in time.
	awaitTime = time.Second
	briefTime = 250 * time.Millisecond
	// awaitRate and awaitBurst bound the answers to opAwait in a second, and at
	// once. When more nodes wait than that serves, each gets more batches at a time.
	awaitRate  = 20_000
	awaitBurst = 2_000
	// slots is how many keys are told apart. Two that share a slot only wake a node too early.
	slots = 1 << 14
)

type slot uint16

// everyBatch is the slot that all batches have.
const everyBatch slot = slots

func slotOf(key uint64) slot { return slot(key % slots) }

// awaiting are the requests that wait for a log to grow. log.mu guards it.
type awaiting struct {
	parked map[slot][]chan struct{}
	// latest holds the position at which each slot's last batch ends. It is made for
	// the first request with keys, and says nothing of the batches up to since.
	latest *[slots]uint64
	since  uint64
}

// appended wakes those who wait for a batch, and reports whether there were any.
func (a *awaiting) appended(batch []slot, end uint64) (woke bool) {
	for _, s := range batch {
		if a.latest != nil && s != everyBatch {
			a.latest[s] = end
		}
		for _, wake := range a.parked[s] {
			select {
			case wake <- struct{}{}:
				woke = true
			default:
			}
		}
	}
	return woke
}

// park returns nil if a batch with one of the slots lies between an offset and the log's end.
func (a *awaiting) park(wanted []slot, offset, end uint64) chan struct{} {
	if a.latest == nil && wanted[0] != everyBatch {
		a.latest, a.since = new([slots]uint64), end
	}
	if offset != offsetOf(end) && slices.ContainsFunc(wanted, func(s slot) bool {
		return s == everyBatch || offset < offsetOf(max(a.since, a.latest[s]))
	}) {
		return nil
	} else if a.parked == nil {
		a.parked = map[slot][]chan struct{}{}
	}
	wake := make(chan struct{}, 1)
	for _, s := range wanted {
		a.parked[s] = append(a.parked[s], wake)
	}
	return wake
}

func (a *awaiting) unpark(wanted []slot, wake chan struct{}) {
	for _, s := range wanted {
		if a.parked[s] = slices.DeleteFunc(a.parked[s], func(other chan struct{}) bool { return other == wake }); len(a.parked[s]) == 0 {
			delete(a.parked, s)
		}
	}
}

// slotsOf returns those of a batch.
func (g *log) slotsOf(batch []byte) []slot {
	all := append(make([]slot, 0, 8), everyBatch)
	if host := g.leader.node.host.Load(); host != nil && host.Keys != nil {
		host.Keys(batch, func(key uint64) { all = append(all, slotOf(key)) })
	}
	return all
}

// await returns when a batch that the request wants follows its cursor, or after a while.
func (g *log) await(ctx context.Context, req *request) error {
	wanted := []slot{everyBatch}
	if host := g.leader.node.host.Load(); host != nil && host.Keys != nil && len(req.data) >= keySize {
		wanted = wanted[:0]
		for key := range req.keys {
			wanted = append(wanted, slotOf(key))
		}
	}
	g.mu.Lock()
	wake := g.awaiting.park(wanted, req.from.Offset, g.last())
	g.mu.Unlock()
	if wake != nil {
		var err error
		select {
		case <-wake:
		case <-time.After(req.holdTime()):
		case <-g.ctx.Done():
			err = errClosed
		case <-ctx.Done():
			err = ctx.Err()
		}
		g.mu.Lock()
		g.awaiting.unpark(wanted, wake)
		if g.mu.Unlock(); err != nil {
			return err
		}
	}
	time.Sleep(g.leader.awaits.Reserve().Delay())
	return nil
}

// holdTime is how long the leader may keep a request before it answers.
func (r *request) holdTime() time.Duration {
	switch {
	case r.op != opAwait:
		return 0
	case r.brief || len(r.data) > 0:
		return briefTime
	}
	return awaitTime
}
