package leader

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"dyad/catalog"
	"dyad/internal/journal"
)

const pageSize = 512 << 10

// errClosed means that a log did nothing, and must be opened anew.
var errClosed = errors.New("the log is closed")

// log is one namespace in the leader's memory.
type log struct {
	leader    *leader
	namespace string
	// ctx ends when the log must close, and done once it has.
	ctx          context.Context
	end          context.CancelFunc
	opened, done chan struct{}
	// dirty receives after an append.
	dirty         chan struct{}
	missing, used atomic.Bool

	// These are set by the time that opened is closed. store is nil for a missing log.
	failure        error
	store          Log
	epoch, lineage uint64
	behind         bool

	// storing is held while store commits or rewrites.
	storing sync.Mutex

	mu sync.Mutex
	// frames start at the position first. Their bytes never change, so replies share them.
	frames    []byte
	first     uint64
	committed uint64
	snapshot  snapshot
	awaiting  awaiting
}

// snapshot stands for the log up to the position base, which is not before first.
type snapshot struct {
	base   uint64
	frames []byte
	// starts has the index in frames of each part.
	starts []int
}

func newSnapshot(frames []byte, base uint64) snapshot {
	s, at := snapshot{base: base, frames: frames}, 0
	for part := range journal.Records(frames) {
		s.starts, at = append(s.starts, at), at+journal.HeaderSize+len(part)
	}
	return s
}

func newLog(l *leader, namespace string) *log {
	g := &log{leader: l, namespace: namespace, opened: make(chan struct{}), done: make(chan struct{}), dirty: make(chan struct{}, 1)}
	g.ctx, g.end = context.WithCancel(l.ctx)
	return g
}

// last returns the position of the log's end. It needs mu, as between does.
func (g *log) last() uint64 { return g.first + uint64(len(g.frames)) }

func (g *log) between(from, to uint64) []byte { return g.frames[from-g.first : to-g.first] }

func (g *log) answer(ctx context.Context, req *request) (r reply, err error) {
	g.used.Store(true)
	r = reply{epoch: g.epoch, lineage: g.lineage}
	switch {
	case g.ctx.Err() != nil, req.appends() && g.store == nil:
		return r, errClosed
	case req.uncommitted != 0 && req.uncommitted != g.epoch:
		r.status = statusNewEpoch
		return r, nil
	case req.appends():
		r.appended, err = g.append(req.data)
	case req.op == opAwait && req.from.Epoch == g.epoch:
		err = g.await(ctx, req)
	}
	if err != nil {
		return r, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.committed = g.committed; req.op != opAppend {
		err = g.page(req.from, &r)
	}
	return r, err
}

// append returns the position at which the batch ends.
func (g *log) append(batch []byte) (uint64, error) {
	slots := g.slotsOf(batch)
	g.mu.Lock()
	frames, err := journal.Append(g.frames, batch), errClosed
	if g.ctx.Err() == nil {
		err = g.store.Write(frames[len(g.frames):])
	}
	if err != nil {
		g.mu.Unlock()
		return 0, err
	}
	g.frames = frames
	end := g.last()
	if !g.behind {
		g.committed = end
	}
	woke := g.awaiting.appended(slots, end)
	g.mu.Unlock()
	select {
	case g.dirty <- struct{}{}:
	default:
	}
	if woke {
		// Yield, so that the reader that was woken need not wait for another thread.
		runtime.Gosched()
	}
	return end, nil
}

// page fills in what follows a cursor. It needs mu.
func (g *log) page(from catalog.Cursor, r *reply) error {
	if from.Epoch != g.epoch {
		from.Offset = 0
	}
	position, part, s := from.Offset>>partBits, from.Offset%maxParts, &g.snapshot
	switch {
	case len(s.starts) > 0 && (position < max(g.first, 1) || part != 0):
		if position+1 != s.base || part >= uint64(len(s.starts)) {
			part = 0
		}
		r.at, r.part, r.parts, r.frames, r.more = s.base, part, uint64(len(s.starts)), s.frames[s.starts[part]:], g.last() > s.base
	case position < g.first || position > g.last():
		return fmt.Errorf("the offset %d is not in the log", from.Offset)
	default:
		r.at, r.frames = position, g.between(position, g.last())
	}
	if len(r.frames) > pageSize {
		r.frames, r.more = r.frames[:pageSize], true
	}
	return nil
}
