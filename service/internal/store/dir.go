package store

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

// Dir is one managed directory in one namespace.
type Dir struct {
	usage
	Root  string
	Space *Space

	store *Store
	table *ledger.Table
	// indexed says that its names are in the Space's index.
	indexed bool

	copies *copyList

	// making guards the making and removing of directories, their records, and shown.
	making sync.Mutex
	// shown holds what each directory on disk reflects of the catalog.
	shown map[string]mirror.Activity
	// reshaped counts the directories that were renamed or removed.
	reshaped atomic.Uint64
	// setAside numbers the files that were set aside.
	setAside atomic.Uint64

	mu    sync.Mutex
	locks map[string]*nameLock
	// excluded are the trees whose locks a rename holds. unlocked tells of a
	// change in it or in locks.
	excluded []string
	unlocked sync.Cond
	drafts   map[string]Draft
	edits    map[string]*edit
	early    map[string]*Early
	// begun holds the version of the Begin entry of each draft that has one.
	begun map[string]uint64
	// modified holds the originals that something other than DYAD has changed.
	modified map[string]modification
	// rechecking holds the names that Recheck is summing.
	rechecking map[string]struct{}
	// orphans are copies, still on disk, of names that the catalog does not have.
	orphans map[string]struct{}
}

type nameLock struct {
	sync.Mutex
	users int
}

var nameLocks = sync.Pool{New: func() any { return new(nameLock) }}

func newDir(sp *Space, root string, copies *copyList) *Dir {
	d := &Dir{Root: root, Space: sp, store: sp.store, table: sp.store.ledger.Table(sp.Namespace, root), copies: copies,
		shown: map[string]mirror.Activity{}, locks: map[string]*nameLock{}, drafts: map[string]Draft{}, edits: map[string]*edit{},
		early: map[string]*Early{}, begun: map[string]uint64{}, modified: map[string]modification{}, rechecking: map[string]struct{}{}, orphans: copies.leftovers()}
	if d.unlocked.L = &d.mu; d.HoldsReplicas() {
		d.table.Exempt()
	}
	return d
}

func (d *Dir) names() []string {
	return d.table.Select(func(string, *ledger.Record) bool { return true })
}

func (d *Dir) empty() bool {
	d.mu.Lock()
	busy := len(d.locks)+len(d.drafts) > 0
	d.mu.Unlock()
	return !busy && d.table.Empty()
}

// DraftNames returns the names that have a Draft.
func (d *Dir) DraftNames() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.drafts))
}

// Orphans returns the names of copies that may outlive their entries.
func (d *Dir) Orphans() []string {
	d.mu.Lock()
	names := slices.Collect(maps.Keys(d.orphans))
	d.mu.Unlock()
	return slices.DeleteFunc(names, func(name string) bool {
		_, published := d.Space.Lookup(name)
		if published || d.Space.IsDir(name) || d.table.Get(name).Version == 0 && !d.copies.has(name) {
			d.mu.Lock()
			defer d.mu.Unlock()
			delete(d.orphans, name)
			return true
		}
		return false
	})
}

// File is a name in a directory. The empty name is the directory itself.
type File struct {
	Dir  *Dir
	Name string
	Path string
}

// File returns the File of a name.
func (d *Dir) File(name string) File {
	if name == "" {
		return File{d, name, d.Root}
	}
	return File{d, name, d.Root + "/" + name}
}

// Record returns what the ledger has of the file, or the zero Record.
func (f File) Record() ledger.Record { return f.Dir.table.Get(f.Name) }

// Parent returns the directory that the file is in.
func (f File) Parent() File {
	dir, _ := mirror.Split(f.Name)
	return f.Dir.File(dir)
}

// tempName is what a file is called, in its directory, before it has its name.
func (f File) tempName() string {
	return fmt.Sprintf("%s%016x", local.TempPrefix, xxh3.HashString(f.Dir.store.Node+"\x00"+f.Dir.Space.Namespace+"\x00"+f.Name))
}

func (f File) tempPath() string { return f.Parent().Path + "/" + f.tempName() }

// noteKey names a note of the ledger's about the file.
func (f File) noteKey(prefix string) string {
	return prefix + f.Dir.Space.Namespace + "\x00" + f.Dir.Root + "\x00" + f.Name
}

// Locked is a File whose lock is held. The lock guards the file's record, its
// Draft, and what the service does to the file itself.
type Locked struct{ File }

// Lock takes the name's lock.
func (f File) Lock() Locked {
	d := f.Dir
	d.mu.Lock()
	for len(d.excluded) > 0 && inAny(d.excluded, f.Name) {
		d.unlocked.Wait()
	}
	l := d.locks[f.Name]
	if l == nil {
		l = nameLocks.Get().(*nameLock)
		d.locks[f.Name] = l
	}
	l.users++
	d.mu.Unlock()
	l.Lock()
	return Locked{f}
}

// Unlock releases the name's lock.
func (l Locked) Unlock() {
	d := l.Dir
	d.mu.Lock()
	defer d.mu.Unlock()
	lock := d.locks[l.Name]
	lock.Unlock()
	lock.users--
	if lock.users == 0 {
		delete(d.locks, l.Name)
		nameLocks.Put(lock)
		d.unlocked.Broadcast()
	}
}

func inAny(trees []string, name string) bool {
	return slices.ContainsFunc(trees, func(top string) bool {
		_, below := mirror.Below(top, name)
		return below
	})
}

// exclude takes the lock of every name in some trees, at a moment when nobody
// has any. Until then others go ahead, so one who holds a lock may take a second.
func (d *Dir) exclude(trees ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.hasLockIn(trees) {
		d.unlocked.Wait()
	}
	d.excluded = trees
}

func (d *Dir) hasLockIn(trees []string) bool {
	for name := range d.locks {
		if inAny(trees, name) {
			return true
		}
	}
	return false
}

func (d *Dir) readmit() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.excluded = nil
	d.unlocked.Broadcast()
}

// put is the one way in which a record changes on disk.
func (l Locked) put(r ledger.Record) error {
	if err := l.Dir.copies.follow(l.File, r); err != nil {
		return err
	}
	if err := l.Dir.table.Put(l.Name, r); err != nil {
		return err
	}
	if l.Dir.indexed {
		l.Dir.Space.reindex(l.Dir, l.Name)
	}
	l.Dir.store.cache.recordChanged(l.File, r)
	return nil
}

// putOrLog is for a change that no program waits for.
func (l Locked) putOrLog(r ledger.Record) {
	if err := l.put(r); err != nil {
		l.Dir.store.Log.Error().Err(err).Str("path", l.Path).Msg("cannot record a change")
	}
}

// withoutVersion keeps only what a record says of writers.
func withoutVersion(r ledger.Record) ledger.Record {
	return ledger.Record{Flags: r.Flags & (ledger.Begun | ledger.Held), Holder: r.Holder}
}
