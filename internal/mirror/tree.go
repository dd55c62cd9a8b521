package mirror

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// tree holds the published names. Directories know only their own base, so that
// renaming one costs the same at any size.
type tree struct {
	top *directory
	// Few files have these, so they are kept apart from the rest.
	texts  map[*stored]string
	places map[*stored][]place

	owners     []string
	ownerIndex map[string]uint32
}

type directory struct {
	place
	files   map[string]*stored
	subdirs map[string]*directory
	// made is its Dir entry. Without one, it lasts as long as it holds something.
	made *stored
	// taken counts the files that have left the map.
	taken int
	Activity
}

// Activity tells whether a directory's entries have changed in ways that this
// node's disk need not show.
type Activity struct {
	// Changed is the version of the last such entry, and so about its time.
	Changed uint64
	// Reshaped is that of the last that added or removed a subdirectory.
	Reshaped uint64
}

// stored is one file, under one or more names.
type stored struct {
	Item
	owner uint32
	// handled says that the mirror's node has renamed this version or set its mode.
	handled bool
}

// place is a name, by its directory and its last component.
type place struct {
	parent *directory
	base   string
}

func (p place) name() string {
	parts := []string{p.base}
	for d := p.parent; d.parent != nil; d = d.parent {
		parts = append(parts, d.base)
	}
	slices.Reverse(parts)
	return strings.Join(parts, "/")
}

func (p place) file() *stored {
	if p.parent == nil {
		return nil
	}
	return p.parent.files[p.base]
}

func (p place) dir() *directory {
	if p.parent == nil {
		return nil
	}
	return p.parent.subdirs[p.base]
}

func newTree() tree {
	return tree{top: newDirectory(place{}), texts: map[*stored]string{}, places: map[*stored][]place{}, ownerIndex: map[string]uint32{}}
}

func newDirectory(at place) *directory {
	return &directory{place: at, files: map[string]*stored{}, subdirs: map[string]*directory{}}
}

func (d *directory) empty() bool { return len(d.files)+len(d.subdirs) == 0 }

// size counts the names below a directory.
func (d *directory) size() int {
	count := len(d.files) + len(d.subdirs)
	for _, sub := range d.subdirs {
		count += sub.size()
	}
	return count
}

// find returns where a name is or would be. If its directory is missing, the
// place has no parent, and the errno is the kernel's for that path.
func (t *tree) find(name string) (place, unix.Errno) {
	d := t.top
	for {
		part, rest, more := strings.Cut(name, "/")
		switch sub := d.subdirs[part]; {
		case !more:
			return place{d, part}, 0
		case sub != nil:
			d, name = sub, rest
		case d.files[part] != nil:
			return place{}, unix.ENOTDIR
		default:
			return place{}, unix.ENOENT
		}
	}
}

func (t *tree) dir(name string) *directory {
	if name == "" {
		return t.top
	}
	at, _ := t.find(name)
	return at.dir()
}

func (t *tree) lookup(name string) (Entry, bool) {
	at, _ := t.find(name)
	s := at.file()
	return t.entry(name, s), s != nil
}

// entry returns the zero Entry for nil.
func (t *tree) entry(name string, s *stored) Entry {
	if s == nil {
		return Entry{}
	}
	e := Entry{Item: s.Item, Name: name, Owner: t.owners[s.owner]}
	if s.Kind == Link {
		e.Text = t.texts[s]
	}
	return e
}

// store makes s describe an entry.
func (t *tree) store(s *stored, e *Entry) *stored {
	owner, known := t.ownerIndex[e.Owner]
	if !known {
		owner = uint32(len(t.owners))
		t.owners, t.ownerIndex[e.Owner] = append(t.owners, e.Owner), owner
	}
	s.Item, s.owner, s.handled = e.Item, owner, false
	s.Flags &= lasting &^ Linked
	if t.places[s] != nil {
		s.Flags |= Linked
	}
	if e.Kind == Link {
		t.texts[s] = e.Text
	}
	return s
}

// reach is find, but makes the directories on the way. It notes stamp, unless
// that is zero, in each one that gains a subdirectory.
func (t *tree) reach(name string, stamp uint64) place {
	d := t.top
	for {
		part, rest, more := strings.Cut(name, "/")
		if !more {
			return place{d, strings.Clone(part)}
		}
		if d.subdirs[part] == nil {
			attach(newDirectory(place{}), place{d, strings.Clone(part)}, stamp)
		}
		d, name = d.subdirs[part], rest
	}
}

func (d *directory) touch(stamp uint64, reshaped bool) {
	if stamp != 0 {
		d.Changed = stamp
	}
	if stamp != 0 && reshaped {
		d.Reshaped = stamp
	}
}

func attach(d *directory, at place, stamp uint64) {
	d.place, at.parent.subdirs[at.base] = at, d
	at.parent.touch(stamp, true)
}

func detach(d *directory, stamp uint64) {
	delete(d.parent.subdirs, d.base)
	d.parent.touch(stamp, true)
}

// prune drops the directories from d upward that nothing keeps.
func prune(d *directory, stamp uint64) {
	for ; d.parent != nil && d.made == nil && d.empty() && d.dir() == d; d = d.parent {
		detach(d, stamp)
	}
}

// put gives a file a name that is free.
func (t *tree) put(s *stored, at place, stamp uint64) {
	at.parent.files[at.base] = s
	at.parent.touch(stamp, false)
	if places := t.places[s]; places != nil {
		t.places[s] = append(places, at)
	}
}

// link gives a file that is at one place another.
func (t *tree) link(s *stored, from, to place, stamp uint64) {
	if t.places[s] == nil {
		t.places[s], s.Flags = []place{{from.parent, strings.Clone(from.base)}}, s.Flags|Linked
	}
	t.put(s, to, stamp)
}

// take removes one name of a file, and reports whether it was the last.
func (t *tree) take(at place, stamp uint64) (last bool) {
	s := at.file()
	at.parent.drop(at.base)
	at.parent.touch(stamp, false)
	places := t.places[s]
	if places != nil {
		places = slices.DeleteFunc(places, func(other place) bool { return other == at })
		t.places[s] = places
	}
	return len(places) == 0
}

// drop gives back the memory of a map that was once much larger.
func (d *directory) drop(base string) {
	delete(d.files, base)
	if d.taken++; d.taken > 1024+4*len(d.files) {
		d.files, d.taken = maps.Collect(maps.All(d.files)), 0
	}
}

// forget is for a file that has lost its last name.
func (t *tree) forget(s *stored) {
	delete(t.texts, s)
	delete(t.places, s)
}

// aliases returns the other names of the file at a place.
func (t *tree) aliases(at place) (names []string) {
	for _, other := range t.places[at.file()] {
		if other != at {
			names = append(names, other.name())
		}
	}
	return names
}

// walk visits what is below a directory, each subdirectory after its contents,
// for as long as visit returns true.
func (d *directory) walk(visit func(at place, s *stored, sub *directory) bool) bool {
	for base, s := range d.files {
		if !visit(place{d, base}, s, nil) {
			return false
		}
	}
	for _, sub := range d.subdirs {
		if !sub.walk(visit) || !visit(sub.place, sub.made, sub) {
			return false
		}
	}
	return true
}
