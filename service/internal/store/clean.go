package store

// This file removes what DYAD has published or copied. It goes by the records,
// and never by what a directory holds, so that it cannot meet a user's file.

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

// Cleaning says what to remove.
type Cleaning struct {
	// Top is the name at or below which to clean.
	Top        string
	OnlyCopies bool
	// SparesUnsaved leaves the files that have yet to reach their destination.
	SparesUnsaved bool
	// List, if set, is told what would go, and nothing changes.
	List func(local.Cleaned)
}

// cleaner cleans one Space.
type cleaner struct {
	Cleaning
	// newest bounds the versions that the Keeper has heard of.
	newest uint64
	// dirs are those of every namespace.
	dirs []*Dir
	// own holds the versions that this node has yet to withdraw, by name.
	own map[string]uint64
	// listed holds the paths that would have gone by now.
	listed map[string]bool
}

// Clean removes this node's files and directories, and withdraws its names. It
// goes on past a failure, and returns the first.
func (sp *Space) Clean(ctx context.Context, how Cleaning) (failed error) {
	newest := sp.store.NewVersion(0)
	if err := cmp.Or(sp.Commit(ctx, false), sp.Refresh(ctx)); err != nil {
		return err
	}
	sp.Observed()
	c := cleaner{Cleaning: how, newest: newest, dirs: sp.store.Dirs(), own: map[string]uint64{}, listed: map[string]bool{}}
	changes := how.List == nil && !how.OnlyCopies
	if how.List == nil {
		sp.dropPartials(how.Top, true)
	}
	for _, e := range sp.Entries(how.Top) {
		if changes && e.Owner == sp.Node {
			c.own[e.Name] = e.Version
		}
	}
	for _, open := range sp.allDirs() {
		if how.OnlyCopies && open.HoldsReplicas() {
			continue
		}
		d := sp.Use(open.Root)
		failed = cmp.Or(failed, c.cleanDir(ctx, d))
		d.Release()
	}
	if changes && how.Top == "" {
		sp.RemoveReplicas()
	}
	// These have no file that could go with them, as after an eviction.
	for name, version := range c.own {
		e, _ := sp.Lookup(name)
		if dir, _ := sp.LookupDir(name); (e.Version == version || dir.Version == version) && ctx.Err() == nil {
			sp.Queue(withdrawal(name, sp.store.NewVersion(version), version))
		}
	}
	return cmp.Or(failed, sp.Commit(ctx, false))
}

// Entries returns what the catalog has at or below a name, each directory after its contents.
func (sp *Space) Entries(top string) (all []mirror.Entry) {
	sp.Walk(top, func(e mirror.Entry) bool {
		all = append(all, e)
		return true
	})
	if e, published := sp.Lookup(top); published {
		return append(all, e)
	} else if top == "" || !sp.IsDir(top) {
		return all
	}
	e, _ := sp.LookupDir(top)
	e.Name, e.Kind = top, mirror.Dir
	return append(all, e)
}

func (c *cleaner) cleanDir(ctx context.Context, d *Dir) (failed error) {
	inside := func(name string, _ *ledger.Record) bool {
		_, below := mirror.Below(c.Top, name)
		return below
	}
	names := slices.Concat(d.table.Select(inside), d.copies.selectNames(inside))
	slices.Sort(names)
	// A writer may be about to make its file in one of these.
	needed := map[string]bool{}
	for _, name := range d.DraftNames() {
		dir, _ := mirror.Split(name)
		needed[dir] = needed[dir] || d.File(name).BeingWritten()
	}
	// Each directory comes after what is in it.
	for _, name := range slices.Backward(slices.Compact(names)) {
		if ctx.Err() != nil {
			return failure.ErrStopped
		}
		var err error
		if f, r := d.File(name), d.table.Get(name); !r.IsDir() {
			err = c.cleanFile(ctx, f)
		} else if !needed[name] {
			c.cleanSubdir(f)
		}
		if err != nil && failed == nil {
			failed = failure.At(d.File(name).Path, err)
		}
	}
	if c.List == nil {
		d.copies.removeIfEmpty()
	}
	return failed
}

func (c *cleaner) list(f File) {
	if !c.listed[f.Path] {
		c.listed[f.Path] = true
		c.List(local.Cleaned{Node: f.Dir.store.Node, Path: f.Path})
	}
}

func (c *cleaner) cleanFile(ctx context.Context, f File) error {
	seen := f.Inspect(Reader{})
	r := seen.Record
	switch {
	case seen.HasDraft || seen.Undecided:
		// What a failed writer has overwritten is of no use to readers.
		if seen.Presence != Unfinished || r.Matches(seen.Stamp) {
			delete(c.own, f.Name)
		}
		return nil
	case r.State == ledger.Identical, r.State == ledger.Withdrawn, r.Version == 0 && c.isOfOtherNamespace(f):
		return nil
	case c.SparesUnsaved && r.State == ledger.Original && f.Dir.store.Keeper.IsUnsaved(f.Dir.Space, f.Name, r.Version > c.newest):
		delete(c.own, f.Name)
		return nil
	case c.OnlyCopies && (r.State == ledger.Original || f.holdsLastBytes(r)):
		return nil
	}
	removes := r.State != ledger.Unpublished && f.isUnchanged(ctx, r, seen.Stamp)
	if c.List != nil && removes {
		c.list(f)
	}
	if c.List != nil || c.OnlyCopies && !removes && seen.Stamp.Exists() || ctx.Err() != nil {
		return nil
	}

	l := f.Lock()
	defer l.Unlock()
	now := l.inspect(Reader{})
	if now.HasDraft || now.Stamp != seen.Stamp || now.Record.Version != r.Version {
		return nil
	} else if r.State == ledger.Original {
		// Forget withdraws it.
		delete(c.own, f.Name)
	}
	if removes {
		if err := disk.Remove(f.Path); err != nil && !failure.IsAbsent(err) {
			return failure.Disk("remove it", err)
		}
	}
	// A file that stays is its user's from now on.
	return l.Forget(false)
}

// isOfOtherNamespace tells a copy that an earlier group has left from one that
// a namespace with the same directory has made.
func (c *cleaner) isOfOtherNamespace(f File) bool {
	return slices.ContainsFunc(c.dirs, func(d *Dir) bool { return d.Root == f.Dir.Root && d.table.Get(f.Name).Version != 0 })
}

// holdsLastBytes reports whether a copy is of a version of this node's whose original has gone.
func (f File) holdsLastBytes(r ledger.Record) bool {
	sp := f.Dir.Space
	e, _ := sp.Lookup(f.Name)
	if e.Owner != sp.Node || e.Version != r.Version || e.Flags&mirror.FromOrigin != 0 {
		return false
	}
	return !slices.ContainsFunc(sp.DirsWith(f.Name), func(d *Dir) bool {
		other := d.table.Get(f.Name)
		stamp, _ := disk.Lstat(d.File(f.Name).Path)
		return other.State == ledger.Original && other.Version == e.Version && other.Matches(stamp)
	})
}

// isUnchanged reports whether a file is what its record says, and has no writer
// that DYAD does not know of.
func (f File) isUnchanged(ctx context.Context, r ledger.Record, seen disk.Stamp) bool {
	switch {
	case !seen.SameBytes(r.Stamp()) || seen.Mode != r.Mode || seen.IsRegular() && disk.HasWriter(f.Path):
		return false
	case r.SurelyMatches(seen) || !seen.IsRegular() || r.Flags&ledger.Summed == 0:
		return true
	}
	// The change time also moves when a hard link comes or goes.
	fd, _, err := disk.OpenToRead(f.Path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	same, _ := f.Dir.store.hasSum(ctx, fd, seen.Size, r.Sum, nil)
	return same
}

func (c *cleaner) cleanSubdir(f File) {
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	r := f.Record()
	stamp, _ := disk.Lstat(f.Path)
	switch {
	case !r.IsDir(), c.OnlyCopies && (r.Owned() || f.Dir.Space.IsDir(f.Name)):
	case c.List != nil:
		entries, err := disk.ReadDir(f.Path)
		stays := func(e os.DirEntry) bool { return !c.listed[f.Path+"/"+e.Name()] }
		if err == nil && stamp.Inode == r.Inode && !slices.ContainsFunc(entries, stays) {
			c.list(f)
		}
	case stamp.Inode != r.Inode || f.removeDir() != nil && r.Owned():
		f.forgetDir()
	}
}

// CleanRemains follows every node's Clean. It takes out of the catalog the names
// of nodes that are not running, which remove their files when they return, and
// the directories that are then empty.
func (sp *Space) CleanRemains(ctx context.Context, how Cleaning) error {
	if err := sp.Refresh(ctx); err != nil {
		return err
	}
	down := map[string]bool{sp.Node: false, "": false}
	dirs := map[string]bool{}
	for _, e := range sp.Entries(how.Top) {
		if _, asked := down[e.Owner]; !asked {
			asking, cancel := context.WithTimeout(ctx, trustTime)
			down[e.Owner], _ = sp.store.Peers.CatchUp(asking, e.Owner, sp.Namespace, false)
			cancel()
		}
		if e.Kind == mirror.Dir {
			dirs[e.Name] = true
		}
		if down[e.Owner] && how.List != nil {
			how.List(local.Cleaned{Node: e.Owner, Path: e.Name})
		} else if down[e.Owner] {
			sp.Queue(withdrawal(e.Name, sp.store.NewVersion(e.Version), e.Version))
		}
	}
	if how.List != nil {
		return nil
	}
	for _, name := range sp.FinishedOutputs(how.Top) {
		dirs[name] = true
	}
	delete(dirs, "")
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(dirs))) {
		// The log refuses it for one that is not empty.
		sp.Queue(mirror.Entry{Name: name, Item: mirror.Item{Kind: mirror.RemoveDir, Version: sp.store.NewVersion(0), Sum: rand.Uint64()}})
	}
	return sp.Commit(ctx, false)
}

func (c *copyList) selectNames(keep func(string, *ledger.Record) bool) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.table == nil {
		return nil
	}
	return c.table.Select(keep)
}

func (c *copyList) removeIfEmpty() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.table != nil && c.table.Empty() {
		c.ledger.Close()
		c.ledger, c.table = nil, nil
		_ = disk.Remove(c.path)
	}
	_ = disk.RemoveDir(c.dir())
}
