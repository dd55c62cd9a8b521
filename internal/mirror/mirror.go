// Package mirror keeps a node's copy of one namespace of the catalog, and
// groups the node's changes into batches. The copy lags the catalog by a
// fraction of a second; Sync brings it up to date.
package mirror

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"dyad/catalog"
)

// Observer hears of changes, in the log's order, after the Mirror shows them
// and before any Sync that covers them returns. It must not call Sync.
type Observer interface {
	// Applied reports an entry that changed something.
	Applied(*Change)
	// Refused reports an entry that came too late to count, if it is this
	// node's or Conditional.
	Refused(*Change)
	// Exclude keeps everything else off two trees, from before the Mirror shows
	// a rename or a link until Applied has reported it.
	Exclude(from, to string) (release func())
	// Rebuilt reports that the log has been read from its start. Entries of
	// this node up to version sent should be in it; later ones may be to come.
	Rebuilt(lineage, sent uint64)
	// Settling comes before the log is told that this node's ledger has caught up.
	Settling()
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
	// HearingTime, unless it is zero, is how long Unheard remembers a change.
	HearingTime time.Duration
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
	// freshAt is when, since born, the last reading that reached the log's end began.
	born    time.Time
	freshAt atomic.Int64
	// movesSeen is for the entries that this node queues.
	movesSeen atomic.Uint64

	// applying is held while a page is applied or the log is read anew.
	applying chan struct{}
	built    bool
	settled  generation
	entries  []Entry
	changes  []Change

	mu      sync.RWMutex
	view    *view
	cursor  catalog.Cursor
	unheard unheard
	// refusals holds the verdicts on this node's entries, for longer than the view does.
	refusals latest[unix.Errno]
	watches  map[string]*watch
	// watchedBelow counts, for each directory, the watched names below it.
	watchedBelow map[string]int
	awaits       awaits
}

// New returns an empty Mirror, which fills once Follow or Sync is called.
func New(config Config) *Mirror {
	m := &Mirror{Config: config, view: newView(config.Node), born: time.Now(), watches: map[string]*watch{}, watchedBelow: map[string]int{},
		hurry: make(chan struct{}, 1), syncing: make(chan struct{}, 1), applying: make(chan struct{}, 1)}
	m.outbox.init()
	m.movesSeen.Store(math.MaxUint64)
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
	turn, began := m.syncsBegun.Add(1), time.Now()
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
	m.wasFresh(began)
	return nil
}

func (m *Mirror) wasFresh(at time.Time) {
	since := int64(at.Sub(m.born))
	for old := m.freshAt.Load(); since > old && !m.freshAt.CompareAndSwap(old, since); {
		old = m.freshAt.Load()
	}
}

// FreshWithin reports whether the Mirror shows every change that is older than age.
func (m *Mirror) FreshWithin(age time.Duration) bool {
	at := m.freshAt.Load()
	return at != 0 && time.Since(m.born)-time.Duration(at) < age
}

// Observed returns once the Observer has heard of all that the Mirror shows.
func (m *Mirror) Observed() {
	m.applying <- struct{}{}
	<-m.applying
}
