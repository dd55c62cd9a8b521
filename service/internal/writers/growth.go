package writers

// This file keeps what readers of a file that grows, and its next sum, need to know of its writers.

import (
	"time"

	"dyad/internal/disk"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// advertiseAfter spares the catalog the drafts that are published before any reader could gain by them.
const advertiseAfter = 20 * time.Millisecond

// Growth implements store.Draft.
func (t *tracked) Growth() store.Growth {
	g := t.growth
	if !t.InProgress() || t.State() == draft.Spoiled {
		g.Failure = t.Reason()
	}
	return g
}

// noteOpen takes an open that is about to happen. joins says that the file had a draft already.
func (t *tracked) noteOpen(l store.Locked, how draft.How, intent store.Intent, joins bool) {
	g, appends := &t.growth, intent == store.Appends && how.Guarded && !how.Maps
	if joins && how.Inherited && !how.Truncates {
		g.Appends = g.Appends && appends
		return
	}
	r := l.Record()
	stamp, _ := disk.Lstat(l.Path)
	if how.Truncates {
		g.Stale, g.InPlace = stamp, false
	} else if !joins || !t.InProgress() {
		g.InPlace = intent == store.ChangesInPlace && stamp.Size > 0
	}
	if joins && how.Truncates {
		g.Attempt++
	}
	g.Appends = appends && (joins && g.Appends || !joins && !how.Inherited && r.Matches(stamp))
	t.advertiseLater()
}

// Rewrites handles a writer that is about to change bytes of a file that it opened to append.
func (w *Writers) Rewrites(f store.File, p Program) {
	l, t := w.lockOwn(f, p.PID)
	defer l.Unlock()
	if t != nil {
		t.growth.Appends = false
	}
}

func (t *tracked) advertiseLater() {
	if t.advertising == nil {
		t.advertising = t.writers.store.Background.After(advertiseAfter, t.advertise)
	}
}

func (t *tracked) advertise() {
	l := t.lock()
	t.advertising = nil
	l.Unlock()
	l.Advertise()
}
