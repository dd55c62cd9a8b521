package mirror

import (
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// view is what a log adds up to. Every node that applies the same log gets
// the same names, and the same verdict on each entry.
type view struct {
	tree
	claims map[string]Entry
	// withdrawn holds, by a hash of the name, the version that removed it.
	withdrawn map[uint64]dated[uint64]
	members   map[string]*member
	// stopped says that the log has had a Stop. hidden counts, by a hash of a
	// name, the members that may put it back since.
	stopped bool
	hidden  map[uint64]int32
	// relinked holds the files with several names that ledgers have put back.
	relinked map[event]*stored
	rounds   map[string]*round
	// rules outlast a Stop.
	rules map[RuleID]Rule
	// events counts the task and seal entries so far.
	events int
	// moves holds those of the moveCount renames and links that are not forgotten.
	moves     []Moved
	moveCount int
	activities
	repeats
	generations

	// The rest is for the mirror's own node, and decides nothing.
	own
}

// Change is what the log made of an entry.
type Change struct {
	// Entry has the Name that it took effect on.
	Entry
	// Refusal is zero, or why the entry changed nothing.
	Refusal unix.Errno
	// Replaced is the version that the name had.
	Replaced Entry
	// Aliases are the other names of the file, which got its version too.
	Aliases []string
	// Moved is set for a Move or a HardLink that had something to do.
	Moved *Moved
}

// Names visits those that a change bears on. A file of the origin's was there before it was read.
func (c *Change) Names(yield func(string) bool) {
	if c.Flags&FromOrigin != 0 || c.Kind == Claim || c.Kind.IsEvent() || c.Kind > Begin || !yield(c.Name) || c.Moved != nil && !yield(c.Moved.To) {
		return
	}
	for _, alias := range c.Aliases {
		if !yield(alias) {
			return
		}
	}
}

// ignored is the Refusal of an entry that nothing depends on.
const ignored = unix.EALREADY

func newView(node string) *view {
	v := &view{withdrawn: map[uint64]dated[uint64]{}, members: map[string]*member{}, hidden: map[uint64]int32{}, rules: map[RuleID]Rule{},
		repeats: repeats{runs: map[uint64]*run{}}, generations: generations{left: minEntries}, own: newOwn(node)}
	v.clear()
	return v
}

func (v *view) clear() {
	v.tree, v.activities = newTree(), newActivities()
	v.claims, v.relinked, v.rounds = map[string]Entry{}, map[event]*stored{}, map[string]*round{}
}

func (v *view) apply(e Entry) Change {
	c := Change{Entry: e}
	mine := e.Owner == v.node && e.Version > v.concernsAfter
	v.concerning, v.affected = mine || v.witnessing, v.affected[:0]
	switch {
	case e.Kind == Settled:
		v.applySettled(&e)
		return c
	case e.Kind == Stop:
		v.stop()
		return c
	case e.Kind.IsEvent():
		if !v.applyEvent(e) {
			c.Refusal = ignored
		}
	case e.Kind.IsRule():
		c.Refusal = v.applyRule(&e)
	case e.IsRequest():
		c.Refusal = v.request(&c)
	case !v.followMoves(&c.Entry):
		c.Refusal = ignored
	default:
		c.Refusal = v.report(&c)
	}
	if c.Refusal == 0 {
		v.concernTreeLessees(&c)
	}
	for i := 0; mine && i < len(v.affected); i++ {
		v.concern(v.affected[i])
	}
	m := v.member(e.Owner)
	if v.advance(m, e.Version, false); c.Refusal != 0 && c.Refusal != ignored {
		m.refused[e.Version] = dated[unix.Errno]{c.Refusal, v.generation}
	}
	v.count(&e)
	return c
}

// report applies an entry that tells what a node has done already.
func (v *view) report(c *Change) unix.Errno {
	switch c.Kind {
	case File, Link:
		return v.publish(c)
	case Withdraw:
		return v.withdraw(c)
	case Claim:
		return v.claim(c)
	case Dir:
		return v.makeDir(c)
	}
	return v.applyActivity(c)
}

// stamp is what an entry leaves in the Activity of its directory. A node's disk
// already shows what that node reports, and a file of the origin's was there before it was read.
func (v *view) stamp(e *Entry) uint64 {
	if e.Owner == v.node && !e.IsRequest() || e.Flags&FromOrigin != 0 {
		return 0
	}
	return e.Version
}

// displace notes that a version has lost a name, and with last its last one.
func (v *view) displace(old Entry, last bool) {
	m := v.member(old.Owner)
	if m.displaced[xxh3.HashString(old.Name)] = (dated[uint64]{old.Version, v.generation}); last {
		m.lost[old.Version] = v.generation
	}
}

func (v *view) noteWithdrawn(name string, version uint64) {
	v.withdrawn[xxh3.HashString(name)] = dated[uint64]{version, v.generation}
}

// withdrawal returns the version that removed a name, if that is not forgotten.
func (v *view) withdrawal(name string) uint64 { return v.withdrawn[xxh3.HashString(name)].value }

// displaced returns the last version of a node's that lost a name, if that is not forgotten.
func (v *view) displaced(name, node string) uint64 {
	if m := v.members[node]; m != nil {
		return m.displaced[xxh3.HashString(name)].value
	}
	return 0
}

// removeFile takes a name out of the tree for good, and leaves its directory.
func (v *view) removeFile(at place, name string, by *Entry) Entry {
	s := at.file()
	old := v.entry(name, s)
	last := v.take(at, v.stamp(by))
	if last {
		v.forget(s)
	}
	v.displace(old, last)
	v.noteWithdrawn(name, max(by.Version, old.Version))
	v.concernChange(old)
	return old
}

func (v *view) claim(c *Change) unix.Errno {
	at, _ := v.find(c.Name)
	current := v.entry(c.Name, at.file())
	if c.Ref != max(current.Version, v.claims[c.Name].Version) {
		return ignored
	}
	if current.Version != 0 {
		c.Replaced = v.removeFile(at, c.Name, &c.Entry)
		// The name is not gone, but about to be read again.
		delete(v.withdrawn, xxh3.HashString(c.Name))
		prune(at.parent, v.stamp(&c.Entry))
	}
	v.claims[c.Name] = c.Entry
	return 0
}

func (v *view) withdraw(c *Change) unix.Errno {
	if claim, claimed := v.claims[c.Name]; claimed && claim.Version == c.Ref {
		delete(v.claims, c.Name)
		return 0
	}
	at, _ := v.find(c.Name)
	stamp := v.stamp(&c.Entry)
	if d := at.dir(); d != nil && d.made != nil && d.made.Version == c.Ref {
		v.unmake(d, c.Name, &c.Entry)
		prune(d, stamp)
		return 0
	}
	current := v.entry(c.Name, at.file())
	if current.Version == 0 || current.Version != c.Ref && (current.Owner != c.Owner || current.Version > c.Version) {
		return ignored
	}
	c.Replaced = v.removeFile(at, c.Name, &c.Entry)
	prune(at.parent, stamp)
	return 0
}

// outdated reports whether an entry is a late copy of a batch of format 1, or
// comes from a ledger that has missed something.
func (v *view) outdated(e, current *Entry) bool {
	if (e.Flags&Replayed != 0 || e.Owner == current.Owner) && e.Version <= max(current.Version, v.withdrawal(e.Name)) {
		return true
	}
	return e.Owner != current.Owner && e.Version <= v.displaced(e.Name, e.Owner)
}

func (v *view) publish(c *Change) unix.Errno {
	e := &c.Entry
	at, missing := v.find(e.Name)
	s := at.file()
	current := v.entry(e.Name, s)
	switch {
	case e.Flags&Conditional != 0 && e.Ref != current.Version:
		return unix.ESTALE
	case v.outdated(e, &current), e.Flags&(FromOrigin|Replayed) == FromOrigin && v.claims[e.Name].Version != e.Version:
		return ignored
	case e.Flags&Strict != 0 && missing == unix.ENOTDIR:
		return unix.ENOTDIR
	case e.Flags&Strict != 0 && at.dir() != nil:
		return unix.EISDIR
	}
	c.Replaced = current
	stamp := v.stamp(e)
	if s != nil && e.Flags&(Detached|Replayed) == 0 && e.Kind == File && s.Kind == File {
		v.rewrite(c, at)
		return 0
	}
	if s != nil {
		v.removeFile(at, e.Name, e)
	}
	v.revive(e.Name, e.Owner)
	if at.parent == nil {
		at = v.reach(e.Name, stamp)
	} else if len(at.base) < len(e.Name) {
		at.base = strings.Clone(at.base)
	}
	if e.Kind == Link {
		v.concernCreators()
	}
	id := event{e.Owner, e.Version}
	if e.Flags&(Replayed|Linked) != Replayed|Linked {
		v.put(v.store(new(stored), e), at, stamp)
	} else if first := v.relinked[id]; first != nil && first.Version == e.Version && len(v.places[first]) > 0 {
		v.put(first, at, stamp)
	} else {
		s = new(stored)
		v.relinked[id], v.places[s] = s, []place{}
		v.put(v.store(s, e), at, stamp)
	}
	return 0
}

// rewrite gives a file, under all its names, a new version.
func (v *view) rewrite(c *Change, at place) {
	old := c.Replaced
	c.Aliases = v.aliases(at)
	for i := -1; i < len(c.Aliases); i++ {
		if i >= 0 {
			old.Name = c.Aliases[i]
		}
		if old.Owner != c.Owner {
			v.displace(old, true)
			v.revive(old.Name, c.Owner)
		}
		v.concernChange(old)
	}
	v.store(at.file(), &c.Entry)
}

// revive forgets that a name, which a node now has, was ever taken from it.
func (v *view) revive(name, owner string) {
	hash := xxh3.HashString(name)
	delete(v.withdrawn, hash)
	delete(v.claims, name)
	if m := v.members[owner]; m != nil {
		delete(m.displaced, hash)
	}
}

// stop empties the tree, but lets every version in it come back.
func (v *view) stop() {
	v.top.walk(func(at place, s *stored, _ *directory) bool {
		if s != nil {
			name, owner := at.name(), v.owners[s.owner]
			v.revive(name, owner)
			v.hide(v.member(owner), xxh3.HashString(name))
		}
		return true
	})
	v.clear()
	v.stopped = true
	for _, m := range v.members {
		v.advance(m, 0, true)
		// A group that is stopped often has the same names each time.
		slices.Sort(m.hidden)
		for i := 1; i < len(m.hidden); i++ {
			if m.hidden[i] == m.hidden[i-1] {
				v.hidden[m.hidden[i]]--
			}
		}
		m.hidden, m.stopped = slices.Compact(m.hidden), v.generation
	}
}

func (v *view) hide(m *member, name uint64) {
	m.hidden = append(m.hidden, name)
	v.hidden[name]++
}
