package writers

// This file has the changes that are made without writing: links, modes and
// times, removals and renames. After each, the caller commits the Space.

import (
	"cmp"
	"context"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// Changed publishes a new link, or a file whose mode or times were set, once it
// has no writer.
func (w *Writers) Changed(ctx context.Context, f store.File, p Program) error {
	l := f.Lock()
	if t := find(l); t != nil {
		return t.run(ctx, l, draft.Event{Kind: draft.Touched, File: describe(f)})
	}
	r := l.Record()
	if stamp, _ := disk.Lstat(f.Path); stamp.IsRegular() && stamp.Inode == r.Inode && (!r.Owned() || w.posix(p)) {
		// The bytes must not replace a newer version's.
		if err := l.Edit(store.ChangesInPlace, false, w.posix(p)); err != nil {
			l.Unlock()
			return err
		}
	}
	o := w.arrive(l, p, r)
	l.Unlock()
	return o.wait(ctx)
}

// Hasten publishes now a file that is held for being empty, or that the service
// has never seen.
func (w *Writers) Hasten(ctx context.Context, f store.File, p Program) error {
	l := f.Lock()
	if t := find(l); t != nil && t.State() != draft.Writing {
		return t.run(ctx, l, draft.Event{Kind: draft.Moved})
	}
	l.Unlock()
	here := f.Inspect(store.Reader{})
	if here.Presence == store.Untracked || here.Presence == store.Edited || here.Presence == store.Own && !here.HasDraft && !here.Record.Matches(here.Stamp) {
		return w.Changed(ctx, f, p)
	}
	return nil
}

// arrive is for a file that got its name other than by being written there.
func (w *Writers) arrive(l store.Locked, p Program, earlier ledger.Record) outcome {
	t := w.track(l)
	t.earlier, t.fsync, t.door = earlier, p.Fsync, p.Door
	return t.begin(l, draft.Event{Kind: draft.Arrived, PID: p.PID, Task: w.joinTask(t, p)})
}

// Place is a path as one program sees it.
type Place struct {
	// File has no Dir if the path is not managed.
	store.File
	// Publishes says that the program produces there.
	Publishes bool
}

// Removed handles an unlink. missed says that there was no local file, and
// sharesStorage that the file was the one that other nodes see.
func (w *Writers) Removed(at Place, missed, sharesStorage bool) error {
	l := at.Lock()
	defer l.Unlock()
	// Another program may have made the file again already.
	if !l.IsGone() {
		return nil
	}
	if t := find(l); t != nil && missed {
		return nil
	} else if t != nil {
		t.Removed(l)
	}
	r := l.Record()
	if !at.Publishes && r.State == ledger.Original {
		return l.Mark(0, 0)
	}
	return l.ForgetRemoved(at.Publishes && sharesStorage && r.State == ledger.Identical)
}

// known is what the service knew of a file under its old name.
type known struct {
	record ledger.Record
	draft  *tracked
}

// end is one end of a rename, locked if it is managed.
type end struct {
	Place
	locked store.Locked
	known
}

func (e *end) lock() {
	if e.Dir != nil {
		e.locked = e.Lock()
		e.known = known{e.Record(), find(e.locked)}
	}
}

func (e *end) unlock() {
	if e.Dir != nil {
		e.locked.Unlock()
	}
}

// Renamed handles the rename of one file. Either end may be unmanaged.
func (w *Writers) Renamed(ctx context.Context, oldName, newName Place, exchange bool, p Program, together *store.Together) error {
	from, to := &end{Place: oldName}, &end{Place: newName}
	first, second := from, to
	if first.Path > second.Path {
		first, second = to, from
	}
	first.lock()
	second.lock()
	var back, forth outcome
	switch replaced := to.draft; {
	case exchange:
		back, forth = w.moveInto(from, to, p, together), w.moveInto(to, from, p, together)
	case replaced != nil && from.draft == nil && replaced.IsLeftAs(describe(to.File)):
		// This very request moved that unfinished file, and is being repeated after a restart.
	default:
		if replaced != nil {
			replaced.Removed(to.locked)
		}
		forth = w.moveInto(to, from, p, together)
	}
	second.unlock()
	first.unlock()

	err := cmp.Or(back.wait(ctx), forth.wait(ctx))
	if exchange || from.Dir == nil || from.record.IsDir() {
		return err
	}
	l := from.Lock()
	defer l.Unlock()
	return cmp.Or(err, l.ForgetRenamed(to.Path, from.Publishes, together))
}

// moveInto records under its new name the file that was at another.
func (w *Writers) moveInto(to, from *end, p Program, together *store.Together) outcome {
	stamp, _ := disk.Lstat(to.Path)
	t := from.draft
	if t != nil && (!to.Publishes || !stamp.IsRegular()) {
		t.Removed(from.locked)
		t = nil
	}
	switch {
	case to.Dir == nil || to.Name == "":
		return outcome{}
	case stamp.IsDir() && to.record.IsDir():
		return outcome{}
	case !stamp.IsRegular() && !stamp.IsLink():
		return outcome{err: to.locked.ForgetRemoved(to.Publishes)}
	case !to.Publishes:
		return outcome{err: to.locked.KeepAsEdited()}
	case t != nil:
		t.rename(from.locked, to.locked)
		to.locked.Replaced(together)
		return t.begin(to.locked, draft.Event{Kind: draft.Moved})
	}
	to.locked.Replaced(together)
	return w.arrive(to.locked, p, from.record)
}
