// Package writers follows the programs that write managed files. It turns what
// they report, what the kernel says of their processes, and the passing of time
// into events for package draft, and has the store carry out the effects.
//
// A draft is guarded by the lock of its name. Writers.mu comes after that lock,
// and no lock of the store is taken under it.
package writers

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/proc"
	"dyad/internal/trace"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// Writers holds a node's drafts, and the processes and tasks that write them.
type Writers struct {
	store   *store.Store
	started time.Time
	// recovered holds drafts between Recover and Resume.
	recovered []*tracked

	mu        sync.Mutex
	processes map[int]*process
	tasks     map[uint64]*task
}

// New returns Writers that know of none yet.
func New(s *store.Store) *Writers {
	w := &Writers{store: s, started: time.Now(), processes: map[int]*process{}, tasks: map[uint64]*task{}}
	s.Abandon = w.abandon
	return w
}

// abandon leaves unfinished a file whose entry the catalog has refused.
func (w *Writers) abandon(l store.Locked, reason string) {
	if find(l) == nil {
		t := w.track(l)
		t.refusal = reason
		t.report(l, l.Mark(ledger.Begun, 0))
		t.report(l, t.applyNow(l, draft.Event{Kind: draft.Recovered, Mark: draft.Mark{Kind: draft.Failed}, File: describe(l.File)}))
	}
}

// Refusal returns an error if the catalog has refused the file's last version.
func (w *Writers) Refusal(f store.File) error {
	l := f.Lock()
	defer l.Unlock()
	if t := find(l); t != nil && t.refusal != "" {
		return store.Refusal(unix.ESTALE, t.refusal)
	}
	return nil
}

// Program is a writing process and its settings.
type Program struct {
	// PID is zero for a process in another pid namespace, which cannot be watched.
	PID int
	// Door is the process of the mount through which it writes, or zero.
	Door int
	Task uint64
	// Traced is how the trace names it.
	Traced               trace.Process
	PublishAtExit, Fsync bool
	// Stamp orders its opens and releases, unless it is zero. Opening holds, at
	// a release, the stamps of the opens that are under way.
	Stamp   uint64
	Opening []uint64
}

// posix reports whether a program has the rules of --posix.
func (w *Writers) posix(p Program) bool { return w.store.Posix || p.Door != 0 }

// Opened makes a program a writer of a file, and reports whether it owes a close.
func (w *Writers) Opened(ctx context.Context, f store.File, p Program, how draft.How, intent store.Intent) (bool, error) {
	l := f.Lock()
	if earlier := find(l); earlier != nil || l.Record().Version != 0 {
		l.Unlock()
		// A quick rerun must not be taken for the partner of a writer that was killed.
		if earlier != nil && !how.Inherited {
			w.outliveDying(ctx, earlier)
		}
		how.Unsettled = !settle(f, earlier != nil, how.Truncates)
		l = f.Lock()
	}
	defer l.Unlock()
	if ctx.Err() != nil {
		return false, failure.Interrupted(ctx, "its last writer is taking long to end")
	}
	t := find(l)
	event := draft.Event{Kind: draft.Opened, PID: p.PID, How: how}
	joins := t != nil
	if t == nil {
		t = w.track(l)
	} else if p.PID > 0 && proc.Dying(p.PID) {
		// It was killed before this was answered, and so has written nothing.
		return false, nil
	} else {
		event.File = describe(f)
	}
	if t.fsync = t.fsync || p.Fsync; p.Door != 0 || t.OpenWriters() == 0 {
		t.door = p.Door
	}
	if t.OpenWriters() == 0 {
		t.opener = p.Traced
	}
	t.earlier, event.Task = ledger.Record{}, w.joinTask(t, p)
	t.noteOpen(l, how, intent, joins)
	var err error
	if !how.Inherited || !joins {
		t.refusal, err = "", l.Edit(intent, joins, w.posix(p))
	}
	if err = cmp.Or(err, t.applyNow(l, event)); err != nil {
		_ = t.applyNow(l, draft.Event{Kind: draft.OpenFailed, PID: p.PID, File: describe(f)})
		return false, err
	}
	t.noteOpening(p)
	return true, nil
}

// settle reports whether a write from now on will show in the file's stamp. It
// may wait a tick for that, unless the file is to count as changed anyway.
func settle(f store.File, hasDraft, truncates bool) bool {
	r := f.Record()
	stamp := r.Stamp()
	if hasDraft {
		stamp, _ = disk.Lstat(f.Path)
	}
	if truncates {
		return stamp.Settled(f.Path)
	}
	return stamp.Settle(f.Path)
}

// OpenFailed takes Opened back.
func (w *Writers) OpenFailed(ctx context.Context, f store.File, p Program) error {
	l, t := w.lockOwn(f, p.PID)
	if t == nil {
		l.Unlock()
		return nil
	}
	switch left, closed := t.leaveToLaterOpen(p, false); {
	case left:
		l.Unlock()
		return nil
	case closed:
		return t.run(ctx, l, t.closing(p))
	}
	return t.run(ctx, l, draft.Event{Kind: draft.OpenFailed, PID: p.PID, File: describe(l.File)})
}

// Closed returns once the file is stored, is held, or is found to have other
// writers. The caller commits the Space, and then passes on the Verdict's Notice.
func (w *Writers) Closed(ctx context.Context, f store.File, p Program) (*store.Verdict, error) {
	l, t := w.lockOwn(f, p.PID)
	if t != nil && l.File != f && !f.IsGone() && f.Record() == (ledger.Record{}) {
		// Another node renamed the file just before this program's own open, which made a new one.
		t.runInBackground(l, draft.Event{Kind: draft.OpenFailed, PID: p.PID, File: describe(l.File)})
		l = f.Lock()
		t = find(l)
	}
	if t == nil {
		t = w.track(l)
	}
	if left, _ := t.leaveToLaterOpen(p, true); left {
		l.Unlock()
		return nil, nil
	}
	verdict := l.Verdict()
	return verdict, t.run(ctx, l, t.closing(p))
}

// GaveUp keeps what a program has written from being published.
func (w *Writers) GaveUp(f store.File, p Program) {
	l, t := w.lockOwn(f, p.PID)
	if t == nil {
		t = w.track(l)
	}
	t.runInBackground(l, draft.Event{Kind: draft.GaveUp, PID: p.PID, File: describe(l.File)})
}

// lockOwn locks the file that a process means by f, and returns its draft, if
// any. Another process may have renamed it since this one last looked.
func (w *Writers) lockOwn(f store.File, pid int) (store.Locked, *tracked) {
	l := f.Lock()
	if t := find(l); t != nil {
		return l, t
	}
	l.Unlock()
	for _, t := range w.draftsOf(pid) {
		moved := t.lock()
		if t.formerly == f && t.Includes(pid) {
			return moved, t
		}
		moved.Unlock()
	}
	l = f.Lock()
	return l, find(l)
}
