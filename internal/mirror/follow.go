package mirror

// While no program waits, a Mirror reads the log a few times a second. While some
// do, it asks the catalog to answer at once for the batches that bear on their
// names. So a node does no work for each publish that is not for it.

import (
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"dyad/catalog"
	"dyad/internal/retry"
)

const (
	// IdlePause lets batches gather while no program waits for one.
	IdlePause = 200 * time.Millisecond
	// Past maxKeys, or as the last of maxAwaits at once, a call is for every batch.
	maxKeys   = 1024
	maxAwaits = 4
	// allNames is what such a call covers.
	allNames = math.MaxUint64
)

// awaits are the calls that wait for the log to grow. Mirror.mu guards it.
type awaits struct {
	// expected counts the names that are expected now, and begun all that ever were.
	expected atomic.Int64
	begun    uint64
	// covered holds, for each call in flight, what begun was when it chose its keys.
	covered []uint64
	// busy says that the main follower is in a call.
	busy bool
}

func (a *awaits) coverAll() bool { return len(a.covered) > 0 && slices.Max(a.covered) >= a.begun }

// A key stands for an entry of a name, or for one of any name below it.
func keyOf(name string) uint64      { return xxh3.HashString(name) }
func keyOfBelow(name string) uint64 { return xxh3.HashStringSeed(name, 1) }

// Keys visits those of a batch, for catalog.Host. A watcher that they miss is woken a little later.
func Keys(batch []byte, visit func(key uint64)) {
	named := func(name string) {
		visit(keyOf(name))
		for dir, _ := Split(name); dir != ""; dir, _ = Split(dir) {
			visit(keyOfBelow(dir))
		}
	}
	_ = ParseBatch(batch, func(e Entry) {
		switch e.Kind {
		case Lease, EndLease, Settled, Save, Replicate:
		case Move, HardLink:
			named(e.Text)
			fallthrough
		default:
			named(e.Name)
		}
	})
}

// expectedKeys returns nil for too many. It needs mu.
func (m *Mirror) expectedKeys() (keys []uint64) {
	if 2*len(m.watches)+len(m.watchedBelow) >= maxKeys {
		return nil
	}
	for name, watch := range m.watches {
		if watch.expected.Load() {
			keys = append(keys, keyOf(name), keyOfBelow(name))
		}
	}
	for dir := range m.watchedBelow {
		keys = append(keys, keyOf(dir))
	}
	return append(keys, keyOf(""))
}

// coverNewName sees to it that a call to the catalog is for a name that is newly expected. It needs mu.
func (m *Mirror) coverNewName() {
	a := &m.awaits
	if a.begun++; a.coverAll() {
		return
	} else if !a.busy {
		m.hurry.wake()
		return
	}
	// The main follower is in a call, and so Close is still waiting for it.
	keys, covers := m.beginAwait()
	m.running.Go(func() {
		for needed := true; needed; keys, covers, needed = m.nextAwait(false) {
			if _, err := m.await(keys, covers, false); err != nil {
				return
			}
		}
	})
}

// nextAwait is beginAwait, unless other calls do all that is needed.
func (m *Mirror) nextAwait(main bool) (keys []uint64, covers uint64, needed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.awaits.coverAll() || !main && m.awaits.expected.Load() == 0 {
		return nil, 0, false
	}
	m.awaits.busy = m.awaits.busy || main
	keys, covers = m.beginAwait()
	return keys, covers, true
}

func (m *Mirror) beginAwait() (keys []uint64, covers uint64) {
	a := &m.awaits
	if _, ok := m.Catalog.(catalog.Selective); ok && a.expected.Load() > 0 && len(a.covered)+1 < maxAwaits {
		keys = m.expectedKeys()
	}
	if covers = a.begun; keys == nil {
		covers = allNames
	}
	a.covered = append(a.covered, covers)
	return keys, covers
}

// await makes the call that beginAwait has prepared, and applies its page.
func (m *Mirror) await(keys []uint64, covers uint64, main bool) (more bool, err error) {
	m.Counters.Reads.Add(1)
	var page catalog.Page
	if keys != nil {
		page, err = m.Catalog.(catalog.Selective).AwaitKeys(m.ctx, m.Namespace, m.position(), keys)
	} else {
		page, err = m.Catalog.Await(m.ctx, m.Namespace, m.position())
	}
	m.mu.Lock()
	a := &m.awaits
	i := slices.Index(a.covered, covers)
	a.covered, a.busy = slices.Delete(a.covered, i, i+1), a.busy && !main
	m.mu.Unlock()
	if err == nil {
		err = m.absorb(m.ctx, page)
	}
	// A waiter that was woken goes first, on this thread.
	runtime.Gosched()
	return page.More, err
}

func (m *Mirror) follow() {
	failing, backoff := false, retry.New(100*time.Millisecond, 500*time.Millisecond)
	for m.ctx.Err() == nil {
		keys, covers, needed := m.nextAwait(true)
		if !needed {
			m.sleep(IdlePause, m.hurry)
			continue
		}
		more, err := m.await(keys, covers, true)
		if err != nil && !failing && m.ctx.Err() == nil {
			m.Log.Warn().Err(err).Str("namespace", m.Namespace).Msg("cannot follow the catalog; trying again")
		}
		if failing = err != nil; failing {
			m.sleep(backoff.Next(), nil)
		} else if !more && m.awaits.expected.Load() == 0 {
			m.sleep(IdlePause, m.hurry)
		}
	}
}
