//go:build flux

package fluxkvs

import (
	"context"
	"sync"

	"dyad/catalog"
)

// follower reads one namespace's log.
type follower struct {
	store     store
	namespace string

	// loading lets one caller at a time into loadTail, and guards subscribed.
	loading    chan struct{}
	subscribed bool

	mu sync.Mutex
	// tail is nil until loadTail has found the log's end, and again whenever
	// an event was missed or cannot be applied.
	tail *tail
	// early collects commits while loadTail is at work. It is nil otherwise,
	// and once the namespace has been removed or created under loadTail.
	early []commit
	// changed is closed at the next event. It is nil while nobody waits.
	changed chan struct{}
}

func eventPrefix(namespace string) string { return "kvs.namespace-" + namespace + "-" }

func (f *follower) committed(c commit) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.early != nil {
		f.early = append(f.early, c)
	}
	f.advance(c)
	f.wake()
}

func (f *follower) advance(c commit) {
	if f.tail != nil && c.Sequence > f.tail.root.Sequence && !f.tail.apply(c) {
		f.tail = nil
	}
}

// reset forgets the tail, because the namespace is no longer the same.
func (f *follower) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tail, f.early = nil, nil
	f.wake()
}

func (f *follower) wake() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// loadTail looks up the log's end, so that events can be applied from there. An
// event may discard the tail again at any time, so callers check it afterwards.
func (f *follower) loadTail(ctx context.Context) error {
	select {
	case f.loading <- struct{}{}:
		defer func() { <-f.loading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !f.subscribed {
		if err := f.store.conn.Subscribe(ctx, eventPrefix(f.namespace)); err != nil {
			return err
		}
		f.subscribed = true
	}
	f.mu.Lock()
	if f.tail != nil {
		f.mu.Unlock()
		return nil
	}
	f.early = []commit{}
	f.mu.Unlock()

	found, err := f.findTail(ctx)

	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil && f.early != nil {
		f.tail = found
		for _, c := range f.early {
			f.advance(c)
		}
	}
	f.early = nil
	return err
}

func (f *follower) findTail(ctx context.Context) (*tail, error) {
	latest, err := f.store.latest(ctx, f.namespace)
	if err != nil {
		return nil, err
	}
	view, err := f.store.snapshot(ctx, latest)
	if err != nil {
		return nil, err
	}
	end, err := view.end(ctx)
	return &tail{root: latest, id: view.id, end: end, since: end}, err
}

func (f *follower) readAt(ctx context.Context, at root, from catalog.Cursor) (catalog.Page, error) {
	view, err := f.store.snapshot(ctx, at)
	if err != nil {
		return catalog.Page{}, err
	}
	return view.page(ctx, from)
}

// read asks the leader for its root. Events travel the same way as its answer,
// so the tail has normally reached that root when the answer comes.
func (f *follower) read(ctx context.Context, from catalog.Cursor) (catalog.Page, error) {
	latest, err := f.store.latest(ctx, f.namespace)
	if err != nil {
		return catalog.Page{}, err
	}
	f.mu.Lock()
	if t := f.tail; t != nil && (t.root == latest || latest.Ref != "" && t.root.Sequence > latest.Sequence) {
		if page, ok := t.page(from); ok {
			f.mu.Unlock()
			return page, nil
		}
		latest = t.root
	} else if t != nil {
		f.tail = nil
		f.wake()
	}
	f.mu.Unlock()
	return f.readAt(ctx, latest, from)
}

func (f *follower) await(ctx context.Context, from catalog.Cursor) (catalog.Page, error) {
	for {
		f.mu.Lock()
		if f.tail == nil {
			f.mu.Unlock()
			if err := f.loadTail(ctx); err != nil {
				return catalog.Page{}, err
			}
			continue
		}
		if f.changed == nil {
			f.changed = make(chan struct{})
		}
		at, changed := f.tail.root, f.changed
		page, ok := f.tail.page(from)
		f.mu.Unlock()

		if !ok {
			var err error
			if page, err = f.readAt(ctx, at, from); err != nil {
				return catalog.Page{}, err
			}
		}
		if len(page.Batches) > 0 || page.Epoch != from.Epoch {
			return page, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return catalog.Page{}, ctx.Err()
		case <-f.store.conn.Done():
			return catalog.Page{}, f.store.conn.Err()
		}
	}
}

// packed returns a closed segment in one piece, if this node has heard it all.
// Nodes that join late then need one load for it instead of one for each batch.
func (f *follower) packed(id uint64, segment uint32) (packed []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	start, end := offsetOf(segment, 0), offsetOf(segment+1, 0)
	if t := f.tail; t != nil && t.id == id && t.since <= start && t.end >= end {
		for _, batch := range t.recent {
			if start < batch.End && batch.End < end {
				packed = pack(packed, batch.Data)
			}
		}
	}
	return packed
}
