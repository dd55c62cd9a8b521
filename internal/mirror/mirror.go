// Package mirror keeps a node's copy of one namespace of the catalog, and
// groups the node's changes into batches. The copy lags the catalog by some
// milliseconds; Sync brings it up to date.
package mirror

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/internal/retry"
)

// idlePause lets batches gather while no program waits for one.
const idlePause = 20 * time.Millisecond

// Observer hears of changes, in the log's order, after the Mirror shows them
// and before any Sync that covers them returns. It must not call Sync.
type Observer interface {
	// Applied reports an entry that changed a name.
	Applied(Entry)
	// Refused reports a withdrawal of this node's that came too late to count.
	Refused(Entry)
	// Rebuilt reports that the log has been read from its start. Entries of
	// this node up to version sent should be in it; later ones may be to come.
	Rebuilt(lineage, sent uint64)
}

// Counters count calls to the catalog.
type Counters struct{ Appends, Reads atomic.Int64 }

// Config holds what a Mirror needs.
type Config struct {
	Catalog   catalog.Catalog
	Namespace string
	Node      string
	Observer  Observer
	Counters  *Counters
	Log       zerolog.Logger
}

// Mirror is safe for concurrent use.
type Mirror struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	outbox  outbox
	hurry   Watcher

	// syncing is held by the one caller that reads for all.
	syncing               chan struct{}
	syncsBegun, syncsDone atomic.Uint64

	// applying is held while a page is applied or the log is read anew.
	applying chan struct{}
	built    bool

	mu       sync.RWMutex
	view     *view
	cursor   catalog.Cursor
	watchers map[string]map[Watcher]struct{}
	// watchedBelow counts, for each directory, the watched names below it.
	watchedBelow map[string]int
}

// New returns an empty Mirror, which fills once Follow or Sync is called.
func New(config Config) *Mirror {
	m := &Mirror{Config: config, view: newView(), watchers: map[string]map[Watcher]struct{}{}, watchedBelow: map[string]int{},
		hurry: make(chan struct{}, 1), syncing: make(chan struct{}, 1), applying: make(chan struct{}, 1)}
	m.outbox.init()
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Follow keeps the Mirror close behind the catalog, and sends what nobody
// flushes, until Close.
func (m *Mirror) Follow() {
	m.running.Go(m.follow)
	m.running.Go(m.deliver)
}

// Close stops following.
func (m *Mirror) Close() {
	m.cancel()
	m.running.Wait()
}

func (m *Mirror) follow() {
	failing, backoff := false, retry.New(5*idlePause, 25*idlePause)
	for m.ctx.Err() == nil {
		m.Counters.Reads.Add(1)
		page, err := m.Catalog.Await(m.ctx, m.Namespace, m.position())
		if err == nil {
			err = m.absorb(m.ctx, page)
		}
		if err != nil && !failing && m.ctx.Err() == nil {
			m.Log.Warn().Err(err).Str("namespace", m.Namespace).Msg("cannot follow the catalog; trying again")
		}
		failing = err != nil
		if failing {
			m.sleep(backoff.Next(), nil)
		} else if !page.More && !m.watched() {
			m.sleep(idlePause, m.hurry)
		} else {
			// A waiter that was woken goes first, on this thread.
			runtime.Gosched()
		}
	}
}

func (m *Mirror) sleep(d time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(d):
	case <-wake:
	case <-m.ctx.Done():
	}
}

func (m *Mirror) position() catalog.Cursor {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.cursor
}

// acquire takes a lock that may be held across a call to the catalog.
func acquire(ctx context.Context, lock chan struct{}) error {
	select {
	case lock <- struct{}{}:
		return nil
	default:
	}
	select {
	case lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sync returns once the Mirror shows every change that the catalog had when
// it was called. Callers that overlap share one reading.
func (m *Mirror) Sync(ctx context.Context) error {
	needed := m.syncsBegun.Load() + 1
	if err := acquire(ctx, m.syncing); err != nil {
		return err
	}
	defer func() { <-m.syncing }()
	if m.syncsDone.Load() >= needed {
		return nil
	}
	turn := m.syncsBegun.Add(1)
	for more := true; more; {
		m.Counters.Reads.Add(1)
		page, err := m.Catalog.Read(ctx, m.Namespace, m.position())
		if err == nil {
			err = m.absorb(ctx, page)
		}
		if err != nil {
			return err
		}
		more = page.More
	}
	m.syncsDone.Store(turn)
	return nil
}

// absorb applies the part of a page that no other reading has applied.
func (m *Mirror) absorb(ctx context.Context, page catalog.Page) error {
	if err := acquire(ctx, m.applying); err != nil {
		return err
	}
	defer func() { <-m.applying }()
	if !m.built || page.Epoch != m.cursor.Epoch {
		return m.rebuild(ctx)
	}
	var changed, refused []Entry
	for _, batch := range page.Batches {
		if batch.End <= m.cursor.Offset {
			continue
		}
		changed, refused = changed[:0], refused[:0]
		m.mu.Lock()
		m.parse(batch.Data, func(e Entry) {
			if m.view.apply(e) {
				changed = append(changed, e)
			} else if e.Kind == Withdraw && e.Owner == m.Node {
				refused = append(refused, e)
			}
		})
		m.cursor.Offset = batch.End
		m.mu.Unlock()
		for _, e := range changed {
			m.Observer.Applied(e)
		}
		for _, e := range refused {
			m.Observer.Refused(e)
		}
		m.announce(changed)
	}
	return nil
}

// rebuild reads the whole log aside, so that no caller sees time run backwards.
func (m *Mirror) rebuild(ctx context.Context) error {
	sent := m.outbox.sentVersion.Load()
	fresh, cursor, page := newView(), catalog.Cursor{}, catalog.Page{More: true}
	for page.More {
		var err error
		m.Counters.Reads.Add(1)
		if page, err = m.Catalog.Read(ctx, m.Namespace, cursor); err != nil {
			return err
		}
		if page.Epoch != cursor.Epoch {
			fresh, cursor = newView(), catalog.Cursor{Epoch: page.Epoch}
		}
		for _, batch := range page.Batches {
			m.parse(batch.Data, func(e Entry) { fresh.apply(e) })
			cursor.Offset = batch.End
		}
	}
	m.mu.Lock()
	m.view, m.cursor, m.built = fresh, cursor, true
	m.mu.Unlock()
	m.Observer.Rebuilt(page.Lineage, sent)
	m.WakeAll()
	return nil
}

func (m *Mirror) parse(batch []byte, visit func(Entry)) {
	if err := ParseBatch(batch, visit); err != nil {
		m.Log.Warn().Err(err).Str("namespace", m.Namespace).Msg("skipped part of the catalog")
	}
}
