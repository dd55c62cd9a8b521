package service

import (
	"io/fs"
	"path/filepath"
	"strings"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/settings"
)

// changed handles a link, or a change of mode or time.
func (c call) changed(t target) error {
	if t.name == "" {
		return nil
	}
	if !t.publishes {
		return c.markEdited(t)
	}
	t.store.lock(t.name)
	err := c.changedLocked(t)
	t.store.unlock(t.name)
	if err != nil {
		return err
	}
	return c.commit()
}

func (c call) changedLocked(t target) error {
	d := t.store.draft(t.name)
	if d == nil {
		return c.arrived(t, t.store.Get(t.name))
	}
	// The time may have been set back over a change.
	d.suspect = true
	if stamp, _ := disk.Lstat(t.path); stamp.Inode == d.leftAs.Inode && stamp.Size == d.leftAs.Size {
		d.leftAs = stamp
	}
	return nil
}

// arrived publishes a file that got its name other than by being written
// there. If it is still open, the program counts as its writer.
func (c call) arrived(t target, earlier ledger.Record) error {
	d := t.store.newDraft(t.name, c.program)
	d.earlier = earlier
	d.letGo, d.holds[c.pid] = true, &hold{closed: true}
	err := d.settle(true)
	if t.store.draft(t.name) != d || d.held || d.unfinished.Load() != nil {
		return err
	}
	d.addHold(c.pid, &hold{closed: true})
	return d.record(ledger.Begun, uint64(c.pid))
}

// removed handles an unlink. missed says that there was no local file.
func (c call) removed(t target, missed bool) error {
	if t.name == "" {
		return nil
	}
	st := t.store
	st.lock(t.name)
	var err error
	// Another program may have made the file again already.
	if stamp, _ := disk.Lstat(t.path); !stamp.Exists() {
		if d := st.draft(t.name); d != nil && !missed {
			d.end()
		}
		if r := st.Get(t.name); (t.publishes || r.State != ledger.Original) && st.draft(t.name) == nil {
			err = st.forget(t.name, t.publishes && c.sharesStorage() && r.State == ledger.Twin)
		}
	}
	st.unlock(t.name)
	if err == nil {
		err = c.commit()
	}
	if err != nil || !missed {
		return err
	}
	f, err := c.resolve(t, query{need: needEntry})
	if err == nil && f.absent {
		return errAbsent
	}
	return err
}

// rename handles a rename, of which either end may be unmanaged.
func (c call) rename(fromPath, toPath string, exchange bool) error {
	from, fromManaged := c.target(fromPath)
	to, toManaged := c.target(toPath)
	if fromPath == toPath || !fromManaged && !toManaged {
		return nil
	}
	if !fromManaged {
		from = target{path: fromPath}
	}
	if !toManaged {
		to = target{path: toPath}
	}
	var firstErr error
	for _, relative := range movedNames(from, to, exchange) {
		if err := c.renameOne(from.below(relative), to.below(relative), exchange); firstErr == nil {
			firstErr = err
		}
	}
	if firstErr != nil {
		return firstErr
	}
	return c.commit()
}

// movedNames lists what a rename has moved, relative to either end.
func movedNames(from, to target, exchange bool) []string {
	names, seen := []string{""}, map[string]bool{"": true}
	add := func(dir, path string) {
		if relative, ok := settings.Below(dir, path); ok && !seen[relative] {
			names, seen[relative] = append(names, relative), true
		}
	}
	ends := []target{to}
	if exchange {
		ends = append(ends, from)
	}
	for _, end := range ends {
		if stamp, _ := disk.Lstat(end.path); stamp.IsDir() {
			_ = walkFiles(end.path, func(path string) { add(end.path, path) })
		}
	}
	return names
}

// walkFiles visits the files and links at or below a path.
func walkFiles(root string, visit func(path string)) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink) && !strings.HasPrefix(entry.Name(), local.TempPrefix) {
			visit(path)
		}
		return err
	})
}

// cargo is what the service knew of a file under its old name.
type cargo struct {
	record ledger.Record
	draft  *draft
}

func (c call) renameOne(from, to target, exchange bool) error {
	first, second := from, to
	if first.path > second.path {
		first, second = to, from
	}
	for _, t := range []target{first, second} {
		if t.store != nil {
			t.store.lock(t.name)
			defer t.store.unlock(t.name)
		}
	}
	moved, replaced := from.cargo(), to.cargo()
	if exchange {
		if err := c.takeIn(from, replaced); err != nil {
			return err
		}
	} else if replaced.draft != nil && (moved.draft != nil || !replaced.isAt(to)) {
		replaced.draft.end()
	}
	// The new name goes first, so that at no time neither is published.
	err := c.takeIn(to, moved)
	if err == nil && !exchange && from.store != nil && from.store.draft(from.name) == nil && from.vacate(to) {
		err = from.store.forget(from.name, from.publishes)
	}
	return err
}

// vacate reports whether a name that was renamed to another has no file. It
// removes a copy of the moved version that a reader has fetched meanwhile.
func (t target) vacate(to target) bool {
	stamp, _ := disk.Lstat(t.path)
	if r := t.store.Get(t.name); !t.publishes || r.State != ledger.Copy || !r.Matches(stamp) {
		return !stamp.Exists()
	}
	moved, _ := disk.Lstat(to.path)
	return moved.Inode != stamp.Inode && moved.Size == stamp.Size && moved.Mtime == stamp.Mtime && disk.Remove(t.path) == nil
}

// isAt reports whether a draft that was left unfinished is still the file at
// t, as when a request is repeated after a restart.
func (cg cargo) isAt(t target) bool {
	stamp, _ := disk.Lstat(t.path)
	return cg.draft.leftAs.SameBytes(stamp)
}

func (t target) cargo() cargo {
	if t.store == nil {
		return cargo{}
	}
	return cargo{t.store.Get(t.name), t.store.draft(t.name)}
}

// takeIn records a file under its new name, whose lock is held.
func (c call) takeIn(t target, cg cargo) error {
	stamp, _ := disk.Lstat(t.path)
	d := cg.draft
	if d != nil && (!t.publishes || !stamp.IsRegular()) {
		d.end()
		d = nil
	}
	switch {
	case t.store == nil || t.name == "":
		return nil
	case !stamp.IsRegular() && !stamp.IsLink():
		return t.store.forget(t.name, t.publishes)
	case !t.publishes:
		e, _ := c.space.Lookup(t.name)
		return t.store.Put(t.name, ledger.Record{Version: e.Version, Flags: ledger.Edited})
	case d != nil:
		d.moveTo(t.store, t.name)
		if err := d.record(max(ledger.Begun, cg.record.Flags&ledger.Held), cg.record.Holder); err != nil || !d.letGo {
			return err
		}
		d.heldUntil = longAgo
		return d.settle(false)
	case t.store.draft(t.name) != nil:
		return nil
	}
	return c.arrived(t, cg.record)
}

func (p *program) sharesStorage() bool { return p.SharedStorage || p.ServiceMux > 1 }
