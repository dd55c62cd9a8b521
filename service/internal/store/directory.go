package store

// This file keeps the directories on disk in step with the catalog. One that
// this node published has an Original record, one that the service made for
// another's a Copy, and a user's own none.

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// ownerAccess is what the service needs of a directory to put copies in it.
const ownerAccess = 0o700

// MakeDir makes a directory of that name, and those above it.
func (f File) MakeDir() error {
	if err := f.makeDir(); err != nil {
		return failure.Disk("make the directory", err)
	}
	return nil
}

// MakePublishedDir is MakeDir, or gives failure.ErrOutdated if a rename has just taken the name away.
func (f File) MakePublishedDir() error {
	l := f.Lock()
	defer l.Unlock()
	if !f.Dir.Space.IsDir(f.Name) {
		return failure.ErrOutdated
	}
	return f.MakeDir()
}

func (f File) makeDir() error {
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	return f.makeDirs()
}

func (f File) makeDirs() error {
	if f.Name == "" {
		return disk.MakeDir(f.Path)
	}
	if !f.IsGone() {
		// This fails unless it is a directory.
		return disk.MakeDir(f.Path)
	}
	// The record goes first, lest a crash leave what looks like a user's own directory.
	old, intended := f.Record(), ledger.Record{State: ledger.Copy, Version: 1, Mode: unix.S_IFDIR}
	if old == (ledger.Record{}) {
		Locked{f}.putOrLog(intended)
	}
	err := disk.MakeOneDir(f.Path)
	if errors.Is(err, unix.ENOENT) {
		if err = f.Parent().makeDirs(); err == nil {
			err = disk.MakeOneDir(f.Path)
		}
	}
	if err != nil && f.Record() == intended {
		Locked{f}.putOrLog(old)
	}
	if errors.Is(err, unix.EEXIST) {
		return disk.MakeDir(f.Path)
	} else if err != nil {
		return err
	}
	delete(f.Dir.shown, f.Name)
	if e, published := f.Dir.Space.LookupDir(f.Name); published {
		_ = disk.Chmod(f.Path, e.Mode|ownerAccess)
	} else if !f.Dir.Space.IsDir(f.Name) {
		f.noteOrphan()
	}
	return f.recordDir(ledger.Copy, 1)
}

// recordDir leaves the record of a file that has gone, if the catalog or a writer still needs it.
func (f File) recordDir(state ledger.State, version uint64) error {
	old := f.Record()
	if old.HasDraft() || state == ledger.Copy && (old.State == ledger.Withdrawn || old.IsDir() && old.Owned()) {
		return nil
	}
	stamp, err := disk.Lstat(f.Path)
	if err != nil || !stamp.IsDir() {
		return cmp.Or(err, error(unix.ENOTDIR))
	}
	return Locked{f}.put(ledger.Record{State: state, Version: version, Inode: stamp.Inode, Mode: stamp.Mode})
}

// RemoveEmptyDir reports whether it has removed a directory of that name.
func (f File) RemoveEmptyDir() bool {
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	return f.removeDir() == nil
}

func (f File) removeDir() error {
	err := disk.RemoveDir(f.Path)
	if err == nil || failure.IsAbsent(err) {
		f.Dir.reshaped.Add(1)
		f.forgetDir()
	}
	return err
}

func (f File) forgetDir() {
	delete(f.Dir.shown, f.Name)
	if r := f.Record(); r.IsDir() {
		Locked{f}.putOrLog(ledger.Record{})
	}
}

// DirGone is for a directory that a program has removed on this node. With
// withdraw, and if no other node made it, it goes for the group. The caller
// commits the Space.
func (f File) DirGone(withdraw bool) {
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	if !f.IsGone() {
		return
	}
	r, sp := f.Record(), f.Dir.Space
	f.Dir.reshaped.Add(1)
	f.forgetDir()
	e, published := sp.LookupDir(f.Name)
	if !withdraw || published && e.Owner != sp.Node && !r.Owned() && !sp.Handled(f.Name) || !published && r.State == ledger.Copy && !sp.IsDir(f.Name) {
		return
	}
	if published || r.Owned() {
		// If it holds other nodes' files it stays, but only for as long as they do.
		defer f.Withdraw(cmp.Or(e.Version, r.Version))
	}
	sp.Queue(f.removalOfDir())
}

// removalOfDir is an entry that no program waits for.
func (f File) removalOfDir() mirror.Entry {
	return mirror.Entry{Item: mirror.Item{Kind: mirror.RemoveDir, Version: f.Dir.store.NewVersion(0), Sum: rand.Uint64()}, Name: f.Name}
}

// PublishUsersDir is PublishDir, but does not bring back one that the catalog has just removed.
func (f File) PublishUsersDir() error {
	if r := f.Record(); r.IsDir() && !f.Dir.Space.IsDir(f.Name) {
		return nil
	}
	return f.PublishDir()
}

// PublishEmptyDir is for a directory whose maker will not say when it removes it.
// One with contents is left to last as long as they do.
func (f File) PublishEmptyDir() error {
	if entries, _ := disk.ReadDir(f.Path); len(entries) > 0 || !mirror.ValidName(f.Name) {
		return nil
	}
	return f.PublishUsersDir()
}

// PublishDir publishes a directory on this node's disk, and under --posix those
// above it, unless they are published already. The caller commits the Space.
func (f File) PublishDir() error { return f.publishDir(nil) }

func (f File) publishDir(together *Together) error {
	if _, published := f.Dir.Space.LookupDir(f.Name); published || f.Name == "" {
		return nil
	}
	if f.Dir.store.Posix {
		if err := f.Parent().publishDir(together); err != nil {
			return err
		}
	}
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	if r := f.Record(); r.IsDir() && r.Owned() && !f.Dir.Space.Heard(f.Dir.store.Node, r.Version) {
		return nil
	}
	return f.addDirVersion(together)
}

func (f File) addDirVersion(together *Together) error {
	version := f.Dir.store.NewVersion(f.Dir.Space.Newest(f.Name))
	if err := f.recordDir(ledger.Original, version); failure.IsAbsent(err) {
		return nil
	} else if err != nil {
		return failure.Disk("publish the directory", err)
	}
	if r := f.Record(); r.Version == version {
		e, _ := f.Entry(r)
		together.queue(f, e)
	}
	return nil
}

// DirChanged publishes a new directory, or a new mode. The caller commits the Space.
func (f File) DirChanged() error {
	if _, published := f.Dir.Space.LookupDir(f.Name); !published {
		return f.PublishDir()
	}
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	e, published := f.Dir.Space.LookupDir(f.Name)
	stamp, _ := disk.Lstat(f.Path)
	if !published || stamp.Permissions() == e.Mode || e.Owner != f.Dir.store.Node && !f.Dir.store.Posix {
		return nil
	}
	return f.addDirVersion(nil)
}

// dirPublished makes the directory that a program here has asked for, and passes
// another node's change of mode on.
func (sp *Space) dirPublished(c *mirror.Change, askedIn *Dir) {
	if askedIn != nil {
		f := askedIn.File(c.Name)
		askedIn.making.Lock()
		defer askedIn.making.Unlock()
		if err := cmp.Or(f.makeDirs(), disk.Chmod(f.Path, c.Mode), f.recordDir(ledger.Original, c.Version)); err != nil {
			sp.Log.Error().Err(err).Str("path", f.Path).Msg("cannot make a directory")
		}
		return
	}
	for _, d := range sp.DirsWith(c.Name) {
		f := d.File(c.Name)
		d.making.Lock()
		if r := f.Record(); c.Owner != sp.Node && c.Replaced.Version != 0 && r.IsDir() && (sp.store.Posix || !r.Owned()) {
			_ = cmp.Or(disk.Chmod(f.Path, c.Mode|ownerAccess), f.recordAsCopy(r))
		}
		d.making.Unlock()
	}
}

func (f File) recordAsCopy(r ledger.Record) error {
	r.State, r.Version = ledger.Copy, 1
	return Locked{f}.put(r)
}

// dirRemoved takes a directory off this node's disk, unless it holds something
// of a user's. Without --posix, one that a user made here is the user's too.
func (f File) dirRemoved(asked bool) {
	f.ClearUnpublished()
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	r := f.Record()
	switch {
	case r.Owned() && r.IsDir() && !f.Dir.Space.Heard(f.Dir.store.Node, r.Version):
		// It has been made again, and its entry is still to come.
	case !asked && !f.Dir.store.Posix && (!r.IsDir() || r.Owned()), f.removeDir() != nil:
		f.forgetDir()
	}
}

// ClearUnpublished removes from a directory the copies of what is no longer published.
func (f File) ClearUnpublished() {
	entries, _ := disk.ReadDir(f.Path)
	for _, entry := range entries {
		child := f.Dir.File(mirror.Join(f.Name, entry.Name()))
		if _, published := f.Dir.Space.Lookup(child.Name); published || f.Dir.Space.IsDir(child.Name) {
			continue
		} else if entry.IsDir() {
			child.ClearStaleDir()
		} else if here := child.Inspect(Reader{}); here.Presence == Copied && !here.HasDraft && here.Record.State != ledger.Identical {
			_ = child.RemoveCopy(Reader{}, here.Stamp)
		}
	}
}

// ClearStaleDir removes a directory that the service made and that is no longer
// published, with the copies in it. It reports whether the directory has gone.
func (f File) ClearStaleDir() bool {
	if r := f.Record(); !r.IsDir() || r.State != ledger.Copy || f.Dir.Space.IsDir(f.Name) {
		return false
	}
	f.ClearUnpublished()
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	return !f.Dir.Space.IsDir(f.Name) && f.removeDir() == nil
}

// reconcileDir is reconcile for a directory.
func (f File) reconcileDir(sent uint64, namespaceRemoved bool) {
	r, sp := f.Record(), f.Dir.Space
	e, published := sp.LookupDir(f.Name)
	removed := r.Owned() && sp.Lost(r.Version) || sp.outdatesRecord(f.Name, r)
	switch {
	case !r.IsDir(), published && e.Version == r.Version, r.Owned() && r.Version > sent:
	case published && r.Owned():
		f.Dir.making.Lock()
		_ = f.recordAsCopy(r)
		f.Dir.making.Unlock()
	case namespaceRemoved:
		f.Dir.making.Lock()
		f.forgetDir()
		f.Dir.making.Unlock()
	case removed && !sp.IsDir(f.Name):
		f.dirRemoved(true)
	case r.Owned() && !removed:
		f.replay(r)
	case !sp.IsDir(f.Name):
		f.noteOrphan()
	}
}

func (sp *Space) changesIn(dir string) *atomic.Uint32 {
	return &sp.changes[xxh3.HashString(dir)%uint64(len(sp.changes))]
}

func (sp *Space) countChange(c *mirror.Change) {
	for name := range c.Names {
		dir, _ := mirror.Split(name)
		sp.changesIn(dir).Add(1)
	}
}

// Changes is a number that moves when any node publishes, removes or renames something
// in a directory. Unlike the directory's time, it stays when a copy arrives.
func (f File) Changes() uint64 { return uint64(f.Dir.Space.changesIn(f.Name).Load()) }

// ShowActivity makes a directory's time and link count follow the entries that
// other nodes have made in it.
func (f File) ShowActivity() {
	d, now := f.Dir, f.Dir.Space.Activity(f.Name)
	d.making.Lock()
	defer d.making.Unlock()
	shown := d.shown[f.Name]
	if now == shown {
		return
	}
	before, err := disk.Lstat(f.Path)
	if err != nil {
		return
	}
	if now.Reshaped != shown.Reshaped {
		var subdirs []string
		d.Space.Children(f.Name, func(base string, item mirror.Item) {
			if item.Kind == 0 {
				subdirs = append(subdirs, base)
			}
		})
		for _, base := range subdirs {
			_ = d.File(mirror.Join(f.Name, base)).makeDirs()
		}
	}
	// Programs look for any change, so it moves on even if a clock is behind.
	step := time.Nanosecond
	if before.Coarse() {
		step = time.Second
	}
	if disk.SetMtime(f.Path, max(min(int64(now.Changed), time.Now().UnixNano()), before.Mtime+int64(step))) == nil {
		d.shown[f.Name] = now
	}
}
