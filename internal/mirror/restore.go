package mirror

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/wire"
)

// replay builds a view from the start of a log, which may be a snapshot.
type replay struct {
	*view
	// fresh returns an empty view.
	fresh   func() *view
	entries []Entry

	// These are for a snapshot: the directory that files are in,
	// and by their numbers those with several names.
	in      wire.Reader
	dir     *directory
	dirName string
	links   map[uint64]*stored
}

var errBadSnapshot = errors.New("a senseless record in a snapshot")

func (r *replay) restart() { *r = replay{view: r.fresh(), fresh: r.fresh, links: map[uint64]*stored{}} }

// take returns the entries that a batch puts into effect, or takes in a part of a snapshot.
func (r *replay) take(batch []byte) (_ []Entry, err error) {
	if isSnapshot(batch) {
		return nil, r.restore(batch)
	}
	r.entries = r.entries[:0]
	s, err := parseBatch(batch, func(e Entry) { r.entries = append(r.entries, e) })
	return r.admit(s, r.entries), err
}

func (r *replay) restore(part []byte) error {
	in := wire.NewReader(part[1:])
	if in.Number() == 0 {
		r.restart()
	}
	r.in, r.dir = in, nil
	for r.in.More() {
		if t := tag(r.in.Byte()); !r.readRecord(t) || r.in.Err() != nil {
			return fmt.Errorf("%w, of kind %d", errBadSnapshot, t)
		}
	}
	// A snapshot does not say whom this node's entries in it concern.
	if r.known(r.node).highest > r.concernsAfter {
		for node := range r.members {
			r.concern(node)
		}
	}
	return nil
}

func (r *replay) text() string     { return r.in.Text() }
func (r *replay) number() uint64   { return r.in.Number() }
func (r *replay) int() int         { return int(r.in.Number()) }
func (r *replay) flag() bool       { return r.in.Number() != 0 }
func (r *replay) from() generation { return generation(r.in.Number()) }

// readRecord reports whether the record makes sense.
func (r *replay) readRecord(t tag) bool {
	switch t {
	case tagHead:
		r.generation, r.left, r.forgotten, r.moveCount, r.events, r.stopped = r.from(), r.int(), r.number(), r.int(), r.int(), r.flag()
	case tagStart:
		r.starts = append(r.starts, r.number())
	case tagMember, tagDisplaced, tagLost, tagRefused, tagHidden, tagPast:
		r.readOfMember(t, r.member(r.text()))
	case tagWithdrawn:
		name := r.number()
		r.withdrawn[name] = dated[uint64]{r.number(), r.from()}
	case tagRun:
		node, id := r.text(), r.number()
		r.runs[id] = &run{node: node, number: r.number(), last: r.from()}
	case tagToken:
		r.tokens.add(r.number(), struct{}{})
	case tagUnfinished, tagClaim, tagLease, tagRule:
		return ParseBatch(r.in.Bytes(), func(e Entry) { r.readOfEntry(t, e) }) == nil
	case tagBegin, tagAdvisoryBegin:
		name, id := r.text(), event{r.text(), r.number()}
		r.addBegin(id, name, t == tagAdvisoryBegin)
	case tagMove:
		return r.readMove()
	case tagRound, tagRunning, tagGivenUp, tagSeen, tagEarlier:
		return r.readOfRound(t, r.text())
	case tagDir:
		return r.readDir()
	case tagFile:
		return r.dir != nil && r.readFile()
	default:
		return false
	}
	return true
}

func (r *replay) readOfMember(t tag, m *member) {
	switch key := r.number(); t {
	case tagMember:
		m.highest, m.away, m.settled, m.stopped, m.noted = key, r.flag(), r.from(), r.from(), r.int()
	case tagDisplaced:
		m.displaced[key] = dated[uint64]{r.number(), r.from()}
	case tagLost:
		m.lost[key] = r.from()
	case tagRefused:
		m.refused[key] = dated[unix.Errno]{unix.Errno(r.number()), r.from()}
	case tagHidden:
		r.hide(m, key)
	default:
		m.past = append(m.past, dated[standing]{standing{int(key), r.number(), r.flag()}, r.from()})
	}
}

func (r *replay) readOfEntry(t tag, e Entry) {
	if t == tagClaim {
		r.claims[e.Name] = e
	} else if t == tagRule {
		r.rules[e.Rule().RuleID] = e.Rule()
	} else if t == tagLease {
		r.leases[event{e.Owner, e.Version}] = e
	} else if run := r.runs[r.number()]; run != nil {
		run.unfinished = append(run.unfinished, e)
	}
}

func (r *replay) readMove() bool {
	m := Moved{By: r.text(), From: r.text(), To: r.text()}
	m.Source.Owner, m.Target.Owner, m.Number, m.ID, m.from = r.text(), r.text(), r.int(), r.number(), r.from()
	m.Source.Version, m.Target.Version, m.Source.Dir, m.Target.Dir = r.number(), r.number(), r.flag(), r.flag()
	if m.Exchange, m.Link = r.flag(), r.flag(); !ValidName(m.From) || !ValidName(m.To) {
		return false
	}
	r.moves = append(r.moves, m)
	return true
}

func (r *replay) readOfRound(t tag, name string) bool {
	if name != "" && !ValidName(name) {
		return false
	}
	to := r.rounds[name]
	if to == nil {
		to = to.after()
		r.rounds[name] = to
	}
	switch text := r.text(); t {
	case tagRound:
		to.failure, to.writers, to.begun, to.done = text, int64(r.number()), int64(r.number()), int64(r.number())
		to.touched, to.changed, to.sealed, to.removed = r.int(), r.from(), r.flag(), r.flag()
	case tagRunning:
		to.running[event{text, r.number()}] = struct{}{}
	case tagGivenUp:
		why := r.text()
		to.lost[event{text, r.number()}] = why
	case tagSeen:
		to.seen[event{text, r.number()}] = struct{}{}
	default:
		to.earlier[text] = r.number()
	}
	return true
}

func (r *replay) readDir() bool {
	if r.dir, r.dirName = r.top, r.text(); r.dirName != "" {
		if !staysInside(r.dirName) {
			return false
		}
		at := r.reach(r.dirName, 0)
		if at.dir() == nil {
			attach(newDirectory(place{}), at, 0)
		}
		r.dir = at.dir()
	}
	r.dir.Activity = Activity{r.number(), r.number()}
	return true
}

func (r *replay) readFile() bool {
	at, e, handlers := place{r.dir, r.text()}, Entry{Owner: r.text(), Text: r.text()}, wire.NewReader(r.in.Bytes())
	e.Item = Item{r.number(), int64(r.number()), int64(r.number()), r.number(), uint16(r.number() & 0o777), Kind(r.number()), Flags(r.number())}
	link, relinked := r.number(), r.flag()
	isDir := at.base == "" && e.Kind == Dir
	if !isDir && (strings.Contains(at.base, "/") || !staysInside(Join(r.dirName, at.base)) || e.Kind != File && e.Kind != Link || e.Size < 0 || at.file() != nil) {
		return false
	}
	s := r.links[link]
	if s == nil {
		if s = new(stored); link != 0 {
			r.links[link], r.places[s] = s, []place{}
		}
		r.store(s, &e)
	}
	if isDir {
		r.dir.made = s
	} else {
		r.put(s, at, 0)
	}
	if relinked {
		r.relinked[event{e.Owner, e.Version}] = s
	}
	for handlers.More() {
		r.handle(s, handlers.Text())
	}
	return true
}
