package writers

// This file tells of drafts, for `dyad status`, `dyad why` and the trace.

import (
	"time"

	"dyad/internal/local"
	"dyad/internal/trace"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// Activity is how far a file has come that is not published.
type Activity struct {
	State draft.State
	// Open and Closed are its writers.
	Open, Closed []int
	// Failure, if set, says why it needs help. Since is when that came about, or else when it was opened.
	Failure string
	Since   time.Time
}

// Activity reports whether a file has a draft.
func (w *Writers) Activity(f store.File) (a Activity, ok bool) {
	l := f.Lock()
	defer l.Unlock()
	t := find(l)
	if t == nil {
		return a, false
	}
	a = Activity{State: t.State(), Failure: t.Reason(), Since: t.openedAt}
	if a.Failure != "" {
		a.Since = t.failedAt
	}
	for pid, open := range t.Writers {
		if open {
			a.Open = append(a.Open, pid)
		} else {
			a.Closed = append(a.Closed, pid)
		}
	}
	return a, true
}

func (w *Writers) eachDraft(visit func(store.Locked, *tracked)) {
	for _, d := range w.store.Dirs() {
		for _, name := range d.DraftNames() {
			l := d.File(name).Lock()
			if t := find(l); t != nil {
				visit(l, t)
			}
			l.Unlock()
		}
	}
}

// Writing lists each process that has a file open for writing.
func (w *Writers) Writing() (all []local.Pending) {
	w.eachDraft(func(l store.Locked, t *tracked) {
		for pid, open := range t.Writers {
			if open {
				all = append(all, local.Pending{Path: l.Path, PID: pid, Since: t.openedAt, Reason: t.Reason()})
			}
		}
	})
	return all
}

// Unfinished lists the files that will not be published without help.
func (w *Writers) Unfinished() (all []local.Pending) {
	w.eachDraft(func(l store.Locked, t *tracked) {
		if t.Reason() != "" {
			all = append(all, local.Pending{Path: l.Path, Since: t.failedAt, Reason: t.Reason()})
		}
	})
	for _, d := range w.store.Dirs() {
		all = append(all, d.Modified()...)
	}
	return all
}

// Ongoing visits the writes that have not ended.
func (w *Writers) Ongoing(visit func(trace.Event, time.Time)) {
	w.eachDraft(func(l store.Locked, t *tracked) {
		if t.OpenWriters() > 0 {
			visit(t.writeEvent(l), t.openedAt)
		}
	})
}

func (t *tracked) writeEvent(l store.Locked) trace.Event {
	return trace.Event{Kind: trace.Write, Process: t.opener, Name: l.Name, Note: t.Reason()}
}

// noteWriters is for an event that came at a time, and found the file open or not.
func (t *tracked) noteWriters(l store.Locked, wasOpen bool, at time.Time) {
	switch open := t.OpenWriters() > 0; {
	case open && !wasOpen:
		t.openedAt = at
	case wasOpen && !open:
		t.writers.store.Trace.AddSpan(t.writeEvent(l), t.openedAt, at)
	}
}
