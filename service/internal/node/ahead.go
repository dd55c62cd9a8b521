package node

// This file fetches the files that a program looks about to open. series.go and
// neighbours.go make the guesses.

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"dyad/client/fetch"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/proc"
	"dyad/internal/request"
	"dyad/service/internal/metrics"
	"dyad/service/internal/recent"
	"dyad/service/internal/store"
)

const (
	// aheadFiles and aheadBytes bound how far one program is read ahead of.
	aheadFiles = 4 * peer.MaxBundle
	aheadBytes = 64 << 20
	// aheadAtOnce is how many files of a batch travel together, so that the waits of one hide those of another.
	aheadAtOnce = 4
	// vainBytes, and a tenth of what programs have read, bounds what has been fetched for a guess and not opened.
	vainBytes = 64 << 20

	// These bound the memory: names that are unread, directories, and names in their indexes.
	maxUnread      = 64 << 10
	maxDirectories = 4096
	maxIndexed     = 512 << 10
)

// readAhead is a node's account of its guesses.
type readAhead struct {
	metrics *metrics.Metrics
	// unread holds the files that are counted in BytesUnread. One that is forgotten here stays counted.
	unread     *recent.Cache[store.File, guess]
	activities *recent.Cache[store.File, *activity]
	indexes    *recent.Cache[store.File, *index]

	mu sync.Mutex
	// read counts each fetched file at its first open.
	read int64
}

type guess struct {
	size    int64
	arrived bool
}

func newReadAhead(m *metrics.Metrics) *readAhead {
	return &readAhead{metrics: m, unread: recent.New[store.File](maxUnread, recent.One[guess]),
		activities: recent.New[store.File](maxDirectories, recent.One[*activity]),
		indexes:    recent.New[store.File](maxIndexed, func(x *index) int { return 64 + len(x.files) })}
}

// admit adds a version to a batch and counts it, if it is worth a guess. It
// reports false if the guesses would then exceed their allowance.
func (r *readAhead) admit(batch *[]mirror.Entry, dir *store.Dir, e mirror.Entry, allowance int64) bool {
	f := dir.File(e.Name)
	if e.Kind != mirror.File || e.Flags&mirror.FromOrigin != 0 || f.Record().Version != 0 {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// One that has arrived and is gone again was fetched in vain, and stays counted.
	if earlier, guessed := r.unread.Get(f); guessed && !earlier.arrived {
		return true
	} else if r.metrics.BytesUnread.Load()+e.Size > allowance+r.read/10 {
		return false
	}
	r.unread.Put(f, guess{size: e.Size})
	r.metrics.BytesUnread.Add(e.Size)
	*batch = append(*batch, e)
	return true
}

// settle is for each file that was admitted, once it has been fetched for that or not.
func (r *readAhead) settle(f store.File, fetched bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g, unread := r.unread.Take(f); unread && fetched {
		r.unread.Put(f, guess{g.size, true})
	} else {
		r.metrics.BytesUnread.Add(-g.size)
	}
	if fetched {
		r.metrics.FilesReadAhead.Add(1)
	}
}

// opened reports whether this is the first open of a file since it was fetched.
func (r *readAhead) opened(f store.File, found *found) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	g, guessed := r.unread.Take(f)
	if r.metrics.BytesUnread.Add(-g.size); guessed || found.fetched {
		// A sparse file may be of any size.
		r.read += min(found.entry.Size, 1<<40)
	}
	return guessed || found.fetched
}

// readAhead notes that a program has opened a file, and fetches those that it looks about to open.
func (c *Caller) readAhead(ctx context.Context, t target, f *found) {
	if !f.published || f.remote || f.entry.Version == 0 {
		return
	}
	ahead, s := c.node.ahead, &c.series
	first := ahead.opened(t.File, f)
	if c.NoReadAhead || c.sharesStorage() {
		return
	}
	going, names := &s.byNumber, s.visitNumber(t.File)
	dir := t.Parent()
	x, _ := ahead.indexes.Get(dir)
	indexed := false
	if x != nil && going.steps == 0 {
		if run, order := s.visitIndex(x, f.entry); run != nil {
			going, names, indexed = run, order, true
		}
	}
	c.fetchNext(ctx, t.Dir, going, names, f.entry.Size)
	// A program that waits for each file has none to be fetched for it.
	if !first || f.awaited {
		return
	}
	a := ahead.activities.Obtain(dir, func() *activity { return new(activity) })
	switch {
	case going.steps > 0:
	case !indexed:
		c.reindex(ctx, dir, a, x)
	case f.entry.Size <= fetch.SmallFile:
		c.fetchNeighbours(ctx, dir, a, x)
	}
	if !f.fetched && !c.node.store.HasLease(t.Name, f.entry.Version) {
		c.keepLeased(ctx, dir, a)
	}
}

// fetchNext goes on with a run, whose last file had that size.
func (c *Caller) fetchNext(ctx context.Context, dir *store.Dir, r *run, names order, size int64) {
	// The window grows with the evidence, and is filled by halves. Under a capacity
	// it must not evict what has yet to be read.
	room := min(aheadBytes, c.room()/4)
	window := min(r.steps, aheadFiles, room/max(size, 1))
	if r.steps < stepsBeforeAhead || r.asked > window/2 || c.batches.Load() > 1 {
		return
	}
	var next []mirror.Entry
	for ; r.asked < window; r.asked++ {
		e, published := c.space.Lookup(names(r.last + (r.asked+1)*r.step))
		if room -= e.Size; !published || room < 0 || !c.node.ahead.admit(&next, dir, e, vainBytes) {
			break
		}
	}
	if len(next) > 0 {
		c.batches.Add(1)
		c.inAdvance(ctx, func(ctx context.Context, worker *Caller) {
			defer c.batches.Add(-1)
			worker.gone = c.closed.Load
			worker.fetchAhead(ctx, dir, next)
		})
	}
}

// inAdvance runs work that no call waits for, under the ID of the present one, and reports whether it will.
func (c *Caller) inAdvance(ctx context.Context, work func(ctx context.Context, worker *Caller)) bool {
	id := request.ID(ctx)
	return c.inBackground(func(worker *Caller) {
		ctx, end := request.New(worker.node.store.Background.Context(), id, worker.Timeout)
		defer end()
		work(ctx, worker)
	})
}

// fetchAhead takes entries that were admitted. It leaves any failure for the program's own open to find.
func (c *Caller) fetchAhead(ctx context.Context, dir *store.Dir, entries []mirror.Entry) {
	if !slices.ContainsFunc(entries, func(e mirror.Entry) bool { return e.Size > fetch.SmallFile }) {
		slices.SortStableFunc(entries, func(a, b mirror.Entry) int { return cmp.Compare(a.Owner, b.Owner) })
	}
	free, _ := dir.FreeBytes()
	var fetches errgroup.Group
	fetches.SetLimit(aheadAtOnce)
	for len(entries) > 0 {
		bundled := fetch.BundleSize(entries)
		some := entries[:max(bundled, 1)]
		entries = entries[len(some):]
		get := func() error {
			fetched := make([]bool, len(some))
			switch t, ok := c.targetIn(dir, some[0].Name); {
			case free < 4*aheadBytes || ctx.Err() != nil || c.gone():
			case bundled > 0:
				c.fetchBundle(ctx, dir, some, fetched)
			case ok && t.Inspect(c.reader()).Presence == store.Absent:
				fetched[0] = c.fetchFile(ctx, t, some[0]) == nil
			}
			for i, e := range some {
				c.node.ahead.settle(dir.File(e.Name), fetched[i])
			}
			request.Advance(ctx)
			return nil
		}
		// A bundle is bound by its installing, and a large file has several streams of its own.
		if bundled > 0 || some[0].Size > aheadBytes/4 {
			_ = get()
		} else {
			fetches.Go(get)
		}
	}
	_ = fetches.Wait()
}

// targetIn fails for a name that lies in the program's other directory.
func (c *Caller) targetIn(dir *store.Dir, name string) (target, bool) {
	t, managed := c.target(dir.File(name).Path)
	return t, managed && t.Dir == dir
}

// fetchBundle fetches small files of one owner in one exchange, with leases, and notes which have come.
func (c *Caller) fetchBundle(ctx context.Context, dir *store.Dir, entries []mirror.Entry, fetched []bool) {
	var wanted []mirror.Entry
	var transfers []*store.Transfer
	for _, e := range entries {
		if t, ok := c.targetIn(dir, e.Name); !ok || t.Record().Version != 0 {
			continue
		} else if transfer, begun := t.BeginTransfer(e.Version); begun {
			wanted, transfers = append(wanted, e), append(transfers, transfer)
		}
	}
	if len(wanted) == 0 {
		return
	}
	asked, began := proc.Uptime(), time.Now()
	c.fetch.Bundle(ctx, wanted, func(i int, body []byte) {
		if c.installSmall(ctx, transfers[i], wanted[i], body) {
			c.node.store.TakeLease(wanted[i].Name, wanted[i].Version, asked)
			fetched[slices.Index(entries, wanted[i])] = true
			if c.node.store.Trace != nil {
				// Each file has the time since the one before.
				c.recordTransfer(wanted[i], wanted[i].Owner, wanted[i].Size, began, nil)
				began = time.Now()
			}
		}
	})
	// Ending them together wakes a program that has caught up only once.
	for _, transfer := range transfers {
		transfer.End(nil)
	}
}
