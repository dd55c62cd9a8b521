package mirror

// This file has the entries that make, move and remove names. The log's order
// decides between them as a file system's lock on a directory would.

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Moved is a rename, or a new hard link, for each node to repeat on its disk.
type Moved struct {
	// Number counts those of the log from 1. ID is the entry's version, and By its node.
	Number   int
	ID       uint64
	By       string
	From, To string
	// Source is what was at From, and Target what was at To.
	Source, Target Side
	Exchange, Link bool
	// Logged is the newest version of this node's that the log had by then.
	Logged uint64
	// Away says that this node had yet to return after its group stopped, so
	// that none of its files were meant.
	Away bool

	from generation
}

// rename takes a name from one side of a rename to the other.
func (m *Moved) rename(name, from, to string) string {
	if rest, ok := Below(from, name); ok && !m.Link {
		return to + rest
	} else if rest, ok := Below(to, name); ok && m.Exchange {
		return from + rest
	}
	return name
}

// movesAfter returns the renames and links past a number that are not forgotten.
func (v *view) movesAfter(number int) []Moved {
	i, _ := slices.BinarySearchFunc(v.moves, number+1, func(m Moved, number int) int { return cmp.Compare(m.Number, number) })
	return v.moves[i:]
}

// forOwnNode fills in what a rename means to the view's node.
func (v *view) forOwnNode(m Moved) Moved {
	then := v.known(v.node).during(m.Number)
	m.Logged, m.Away = then.highest, then.away
	return m
}

// Side is a directory, a version of a file, or if zero, nothing.
type Side struct {
	Dir     bool
	Owner   string
	Version uint64
}

func (v *view) side(at place) Side {
	if s := at.file(); s != nil {
		return Side{Owner: v.owners[s.owner], Version: s.Version}
	}
	return Side{Dir: at.dir() != nil}
}

// carries reports whether a node's file moves with the side that is at top.
func (s Side) carries(top, name, node string) (rest string, ok bool) {
	rest, ok = Below(top, name)
	return rest, ok && (s.Dir || rest == "" && s.Owner == node)
}

// followMoves applies to a report the renames that its node had not heard of,
// since that node will move the file in the same way. It returns false if one
// of them replaces the file there.
func (v *view) followMoves(e *Entry) bool {
	if e.MovesSeen >= uint64(v.moveCount) || e.Kind > Begin || e.Kind == Claim {
		return true
	}
	for _, m := range v.movesAfter(int(e.MovesSeen)) {
		if m.Link {
			continue
		} else if rest, ok := m.Source.carries(m.From, e.Name, e.Owner); ok {
			e.Name = m.To + rest
		} else if rest, ok := m.Target.carries(m.To, e.Name, e.Owner); ok && m.Exchange {
			e.Name = m.From + rest
		} else if e.Name == m.To && m.Source.Overrides(m.By, e.Owner) || m.Exchange && e.Name == m.From && m.Target.Overrides(m.By, e.Owner) {
			return false
		}
	}
	return true
}

// Overrides reports whether a file that is moved by one node replaces what
// another is writing under the new name. Elsewhere, the writer wins at its close.
func (s Side) Overrides(by, node string) bool { return !s.Dir && (s.Owner == node || by == node) }

// request applies an entry that the log accepts or refuses, once for each token.
func (v *view) request(c *Change) unix.Errno {
	if v.hasToken(c.Sum) {
		return ignored
	}
	if refusal := v.check(&c.Entry); refusal != 0 {
		return refusal
	}
	v.tokens.add(c.Sum, struct{}{})
	at, _ := v.find(c.Name)
	switch c.Kind {
	case Move, HardLink:
		v.move(c, at)
	case Remove:
		v.endBegins(c.Name)
		if at.file() != nil {
			c.Replaced = v.removeFile(at, c.Name, &c.Entry)
			prune(at.parent, c.Version)
		}
	case RemoveDir:
		if d := at.dir(); d != nil {
			c.Replaced = v.entry(c.Name, d.made)
		}
		v.removeDir(at.dir(), c.Name, &c.Entry)
		if at.parent != nil {
			prune(at.parent, c.Version)
		}
	default:
		return v.report(c)
	}
	return 0
}

// check returns the errno with which the log would refuse a request now.
func (v *view) check(e *Entry) unix.Errno {
	at, missing := v.find(e.Name)
	isFile, isDir, begun := at.file() != nil, at.dir() != nil, v.isBegun(e.Name)
	switch {
	case e.Kind == Move || e.Kind == HardLink:
		return cmp.Or(missing, v.checkMove(e, at))
	case e.Kind == RemoveDir && e.Flags&Strict == 0 && !isDir:
		// Nodes may still have a directory that went with its last file.
		return 0
	case missing != 0 && e.Flags&Strict != 0:
		return missing
	case e.Kind == Dir || e.Kind == Begin:
		return errnoIf(isFile || isDir || begun, unix.EEXIST)
	case e.Kind == Remove && !isFile:
		return cmp.Or(errnoIf(isDir, unix.EISDIR), errnoIf(!begun, unix.ENOENT))
	case e.Kind == Remove && e.Ref != 0:
		return errnoIf(v.entry(e.Name, at.file()).Version != e.Ref, unix.ESTALE)
	case e.Kind == RemoveDir && !isDir:
		return cmp.Or(errnoIf(isFile || begun, unix.ENOTDIR), unix.ENOENT)
	case e.Kind == RemoveDir:
		return errnoIf(!v.vacant(at.dir(), e.Name), unix.ENOTEMPTY)
	}
	return 0
}

func errnoIf(condition bool, errno unix.Errno) unix.Errno {
	if condition {
		return errno
	}
	return 0
}

func (v *view) vacant(d *directory, name string) bool {
	_, _, begun := v.begunBelow(name)
	return d.empty() && !begun
}

// checkMove gives its errors in the kernel's order.
func (v *view) checkMove(e *Entry, from place) unix.Errno {
	to, missing := v.find(e.Text)
	source, target := v.side(from), v.side(to)
	_, intoItself := Below(e.Name, e.Text)
	_, ontoAncestor := Below(e.Text, e.Name)
	exchange, taken := e.Flags&Exchange != 0, target != Side{} || v.isBegun(e.Text)
	switch {
	case source == Side{} && e.Kind == HardLink:
		return unix.ENOENT
	case missing == unix.ENOTDIR || missing != 0 && e.Flags&Strict != 0:
		return missing
	case source == Side{}, exchange && target == Side{}:
		return unix.ENOENT
	case taken && (e.Flags&Exclusive != 0 || e.Kind == HardLink):
		return unix.EEXIST
	case e.Kind == HardLink:
		return errnoIf(source.Dir, unix.EPERM)
	case e.Name == e.Text:
		return 0
	case intoItself, ontoAncestor && exchange:
		return unix.EINVAL
	case ontoAncestor:
		return unix.ENOTEMPTY
	case exchange || !taken:
		return 0
	case source.Dir && !target.Dir:
		return unix.ENOTDIR
	case !source.Dir && target.Dir:
		return unix.EISDIR
	}
	return errnoIf(target.Dir && !v.vacant(to.dir(), e.Text), unix.ENOTEMPTY)
}

func (v *view) move(c *Change, from place) {
	to := v.reach(c.Text, c.Version)
	if c.Name == c.Text || from.file() != nil && from.file() == to.file() {
		return
	}
	v.moveCount++
	v.moves = append(v.moves, Moved{Number: v.moveCount, ID: c.Version, By: c.Owner, From: c.Name, To: c.Text, Source: v.side(from), Target: v.side(to),
		Exchange: c.Flags&Exchange != 0, Link: c.Kind == HardLink, from: v.generation})
	c.Moved = new(v.forOwnNode(v.moves[len(v.moves)-1]))
	v.concernTree(from, c.Name)
	if (c.Owner == v.node || v.handlers != nil) && c.Flags&Strict == 0 {
		if v.handleTree(from, c.Owner); c.Moved.Exchange {
			v.handleTree(to, c.Owner)
		}
	}
	from.base = strings.Clone(from.base)
	switch {
	case c.Moved.Link:
		v.link(from.file(), from, to, c.Version)
		v.revive(c.Text, c.Moved.Source.Owner)
		return
	case c.Moved.Exchange:
		v.concernTree(to, c.Text)
		putBack := v.lift(to, c.Version)
		v.lift(from, c.Version)(to)
		putBack(from)
	default:
		if to.file() != nil {
			c.Replaced = v.removeFile(to, c.Text, &c.Entry)
		} else if d := to.dir(); d != nil {
			v.removeDir(d, c.Text, &c.Entry)
		}
		v.lift(from, c.Version)(to)
		v.noteWithdrawn(c.Name, c.Version)
		v.revive(c.Text, c.Moved.Source.Owner)
		v.retireRounds(c.Name, c.Moved.Source.Dir)
		prune(from.parent, c.Version)
	}
	v.moveBegins(c.Moved)
}

// lift takes what is at a place out of the tree, and returns how to put it at another.
func (v *view) lift(from place, stamp uint64) (put func(to place)) {
	if s := from.file(); s != nil {
		v.take(from, stamp)
		return func(to place) { v.put(s, to, stamp) }
	}
	d := from.dir()
	detach(d, stamp)
	return func(to place) { attach(d, to, stamp) }
}

func (v *view) makeDir(c *Change) unix.Errno {
	at, missing := v.find(c.Name)
	d := at.dir()
	var current Entry
	if d != nil {
		current = v.entry(c.Name, d.made)
	}
	if v.outdated(&c.Entry, &current) || at.file() != nil || missing == unix.ENOTDIR {
		return ignored
	}
	stamp := v.stamp(&c.Entry)
	if d == nil {
		d = newDirectory(place{})
		attach(d, v.reach(c.Name, stamp), stamp)
	}
	if c.Replaced = current; current.Version != 0 && current.Owner != c.Owner {
		v.displace(current, true)
	}
	if c.Flags&Strict != 0 {
		v.concernCreators()
	}
	v.revive(c.Name, c.Owner)
	d.made = v.store(new(stored), &c.Entry)
	return 0
}

// unmake takes back a directory's Dir entry, if it has one.
func (v *view) unmake(d *directory, name string, by *Entry) {
	if d != nil && d.made != nil {
		old := v.entry(name, d.made)
		v.displace(old, true)
		d.made = nil
	}
	v.noteWithdrawn(name, by.Version)
	v.concernCreators()
}

func (v *view) removeDir(d *directory, name string, by *Entry) {
	v.unmake(d, name, by)
	v.retireRounds(name, true)
	if d != nil {
		detach(d, by.Version)
	}
}

// retireRounds keeps tasks and seals from standing for directories that have gone.
func (v *view) retireRounds(top string, isDir bool) {
	if !isDir {
		return
	}
	for name, r := range v.rounds {
		if _, below := Below(top, name); below && !r.removed {
			r.removed, r.changed = true, v.generation
		}
	}
}
