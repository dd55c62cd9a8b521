package mirror

import (
	"strings"

	"github.com/zeebo/xxh3"
)

// view is what a log adds up to. Every node that applies the same log gets
// the same view.
type view struct {
	dirs map[string]*directory
	// Few names have these, so they are kept apart from the rest.
	links  map[string]string
	claims map[string]Entry
	// withdrawn holds, by a hash of the name, the version that removed it.
	withdrawn map[uint64]uint64
	// displaced holds, by a hash of a name and a node, the last version of that
	// node's that was withdrawn or taken over. The log, not the versions, says
	// which came last, so such a version must never come back.
	displaced map[uint64]uint64
	rounds    map[string]*round
	// events counts the task and seal entries so far.
	events int

	owners     []string
	ownerIndex map[string]uint32
}

type directory struct {
	files   map[string]*stored
	subdirs map[string]struct{}
}

type stored struct {
	Item
	owner uint32
}

func newView() *view {
	return &view{dirs: map[string]*directory{}, links: map[string]string{}, claims: map[string]Entry{},
		withdrawn: map[uint64]uint64{}, rounds: map[string]*round{}, displaced: map[uint64]uint64{},
		ownerIndex: map[string]uint32{}}
}

func (v *view) lookup(name string) (Entry, bool) {
	dir, base := Split(name)
	if d := v.dirs[dir]; d != nil {
		if s := d.files[base]; s != nil {
			e := Entry{Item: s.Item, Name: name, Owner: v.owners[s.owner]}
			if s.Kind == Link {
				e.Text = v.links[name]
			}
			return e, true
		}
	}
	return Entry{}, false
}

func displacedKey(name, owner string) uint64 {
	return xxh3.HashStringSeed(name, xxh3.HashString(owner))
}

func (v *view) displace(current Entry) {
	if current.Version != 0 {
		v.displaced[displacedKey(current.Name, current.Owner)] = current.Version
	}
}

// apply reports whether the entry changed anything.
func (v *view) apply(e Entry) bool {
	if e.Kind >= TaskBegin {
		return v.applyEvent(e)
	}
	current, present := v.lookup(e.Name)
	claim, claimed := v.claims[e.Name]
	switch e.Kind {
	case Claim:
		if e.Ref != max(current.Version, claim.Version) {
			return false
		}
		v.displace(current)
		v.remove(e.Name)
		v.claims[e.Name] = e
	case Withdraw:
		if claimed && claim.Version == e.Ref {
			delete(v.claims, e.Name)
			return true
		}
		if !present || current.Version != e.Ref && (current.Owner != e.Owner || current.Version > e.Version) {
			return false
		}
		v.displace(current)
		v.remove(e.Name)
		v.withdrawn[xxh3.HashString(e.Name)] = max(e.Version, current.Version)
	default:
		return v.publish(e, current, claim)
	}
	return true
}

func (v *view) publish(e, current, claim Entry) bool {
	key := xxh3.HashString(e.Name)
	// A batch whose Append failed is sent again, and either copy may come late.
	if (e.Flags&Replayed != 0 || e.Owner == current.Owner) && e.Version <= max(current.Version, v.withdrawn[key]) {
		return false
	}
	if e.Flags&(FromOrigin|Replayed) == FromOrigin && claim.Version != e.Version {
		return false
	}
	if e.Owner != current.Owner {
		if len(v.displaced) > 0 {
			own := displacedKey(e.Name, e.Owner)
			if e.Version <= v.displaced[own] {
				return false
			}
			delete(v.displaced, own)
		}
		v.displace(current)
	}
	delete(v.withdrawn, key)
	delete(v.claims, e.Name)
	v.insert(e)
	return true
}

func (v *view) insert(e Entry) {
	owner, known := v.ownerIndex[e.Owner]
	if !known {
		owner = uint32(len(v.owners))
		v.owners, v.ownerIndex[e.Owner] = append(v.owners, e.Owner), owner
	}
	if e.Kind == Link {
		v.links[e.Name] = e.Text
	} else {
		delete(v.links, e.Name)
	}
	dir, base := Split(e.Name)
	if dir != "" {
		base = strings.Clone(base)
	}
	v.directory(dir).files[base] = &stored{e.Item, owner}
}

func (v *view) directory(name string) *directory {
	d := v.dirs[name]
	if d == nil {
		name = strings.Clone(name)
		d = &directory{files: map[string]*stored{}, subdirs: map[string]struct{}{}}
		v.dirs[name] = d
		if name != "" {
			parent, base := Split(name)
			v.directory(parent).subdirs[base] = struct{}{}
		}
	}
	return d
}

func (v *view) remove(name string) {
	delete(v.links, name)
	dir, base := Split(name)
	d := v.dirs[dir]
	if d == nil {
		return
	}
	delete(d.files, base)
	for dir != "" && len(d.files)+len(d.subdirs) == 0 {
		delete(v.dirs, dir)
		dir, base = Split(dir)
		d = v.dirs[dir]
		delete(d.subdirs, base)
	}
}
