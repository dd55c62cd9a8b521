package node

// This file has what the programs of a node together do in one directory. When
// they open many of its small files, in no order that can be told, the rest are
// fetched too.

import (
	"context"
	"sync"
	"time"

	"dyad/client/fetch"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/service/internal/store"
)

const (
	// A directory is indexed after opensBeforeIndex first opens, and one more for each filesPerOpen in it.
	opensBeforeIndex = 3
	filesPerOpen     = 4096
	// After opensBeforeNeighbours, each first open out of order earns that many neighbours.
	opensBeforeNeighbours = 16
	// briskOpens in briskTime make a lease on the directory cheaper than asking owners.
	briskOpens = 8
	briskTime  = 25 * time.Millisecond
)

// activity counts the first opens of fetched files in one directory.
type activity struct {
	mu sync.Mutex
	// sinceIndex counts those since the directory was indexed, and unordered those that followed no order.
	sinceIndex, unordered int
	// earned is how many neighbours may be fetched, from the place next in the index on.
	earned int
	next   int64
	// unleased counts those since briskSince whose owner's lease had run out.
	unleased   int
	briskSince time.Time
	// These say that work for the directory is under way.
	indexing, fetching, leasing bool
}

// reindex starts on an index of a directory, in which a file that has just been opened is not yet.
func (c *Caller) reindex(ctx context.Context, dir store.File, a *activity, old *index) {
	a.mu.Lock()
	defer a.mu.Unlock()
	due := opensBeforeIndex + c.space.CountFiles(dir.Name)/filesPerOpen
	if old != nil {
		due += len(old.files) / 16
	}
	if a.sinceIndex++; a.sinceIndex < due || a.indexing {
		return
	}
	a.indexing = c.inAdvance(ctx, func(context.Context, *Caller) {
		c.node.ahead.indexes.Put(dir, newIndex(c.space, dir.Name, fetch.SmallFile))
		a.mu.Lock()
		defer a.mu.Unlock()
		a.indexing, a.sinceIndex, a.next = false, 0, 0
	})
}

// fetchNeighbours is for the first open of a small file that follows no order.
func (c *Caller) fetchNeighbours(ctx context.Context, dir store.File, a *activity, x *index) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// They would evict one another.
	if a.unordered++; a.unordered < opensBeforeNeighbours || x.smallBytes > c.room()/2 {
		return
	}
	a.earned += opensBeforeNeighbours
	if a.fetching || a.earned < peer.MaxBundle || a.next >= int64(len(x.files)) {
		return
	}
	a.fetching = c.inAdvance(ctx, func(ctx context.Context, worker *Caller) {
		for next := worker.nextNeighbours(dir, a, x); len(next) > 0; next = worker.nextNeighbours(dir, a, x) {
			worker.fetchAhead(ctx, dir.Dir, next)
		}
	})
}

// nextNeighbours returns none when the fetching ends.
func (c *Caller) nextNeighbours(dir store.File, a *activity, x *index) (next []mirror.Entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for ; a.next < int64(len(x.files)) && len(next) < min(a.earned, aheadFiles); a.next++ {
		e, _ := c.space.Lookup(x.byVersion(a.next))
		// The other half of the allowance is kept for guesses that are surer.
		if e.Size <= fetch.SmallFile && !c.node.ahead.admit(&next, dir.Dir, e, vainBytes/2) {
			a.earned = len(next)
			break
		}
	}
	a.earned, a.fetching = a.earned-len(next), len(next) > 0
	return next
}

// keepLeased is for the open of a file that was read ahead so long ago that its
// owner's lease has run out. While those come fast, it keeps a lease on their directory.
func (c *Caller) keepLeased(ctx context.Context, dir store.File, a *activity) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unleased++; time.Since(a.briskSince) > briskTime {
		a.unleased, a.briskSince = 1, time.Now()
	}
	if a.unleased < briskOpens || a.leasing || c.space.ListingLeft(dir.Name) > briskTime {
		return
	}
	a.unleased = 0
	a.leasing = c.inAdvance(ctx, func(ctx context.Context, _ *Caller) {
		if left, _ := c.space.LeaseListing(ctx, dir.Name); left == 0 {
			// Other nodes are changing the directory.
			time.Sleep(briskTime)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.leasing = false
	})
}
