package store

// A rename is one entry in the log. Each node repeats it on its own disk, for
// whatever it has of the tree, so that no bytes move.

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

const (
	movesPrefix = "moves\x00"
	// swapName holds one side of an exchange for a moment.
	swapName = local.TempPrefix + "swap"
)

// movesNote is what the ledger keeps of the renames that this node has carried out.
type movesNote struct {
	// Count and Last, the ID of that one, are its place among those of the log.
	Count int    `json:"count"`
	Last  uint64 `json:"last"`
	// Steps are those of the last that may not be done.
	Steps []step `json:"steps,omitempty"`
}

// step is one rename on disk. Paths are bytes, since they need not be text.
type step struct {
	Root []byte `json:"root"`
	From []byte `json:"from"`
	To   []byte `json:"to"`
	// Asked says that a program renamed it in this directory, which takes along
	// a user's own files, and replaces what is in the way.
	Asked bool `json:"asked,omitempty"`
	// Replaces is for a file that replaces one that is being written.
	Replaces bool   `json:"replaces,omitempty"`
	Logged   uint64 `json:"logged"`
}

func (sp *Space) movesKey() string { return movesPrefix + sp.Namespace }

func (sp *Space) noteMoves(note movesNote) {
	text, _ := json.Marshal(note)
	if err := sp.store.ledger.SetNote(sp.movesKey(), string(text)); err != nil {
		sp.Log.Error().Err(err).Msg("cannot record a rename")
	}
}

// Exclude implements mirror.Observer.
func (o observer) Exclude(from, to string) (release func()) {
	dirs := o.allDirs()
	// Someone who holds locks in two directories takes them in the order of their paths.
	slices.SortFunc(dirs, func(a, b *Dir) int { return strings.Compare(a.Root, b.Root) })
	for _, d := range dirs {
		d.exclude(from, to)
	}
	o.excluded = dirs
	return func() {
		for _, d := range dirs {
			d.readmit()
		}
	}
}

// carryOutMissed repeats the renames that came while this node was not following the log.
func (o observer) carryOutMissed() {
	var note movesNote
	_ = json.Unmarshal([]byte(o.store.ledger.Note(o.movesKey())), &note)
	missed, count := o.Missed(note.Count, note.Last)
	hasFiles := slices.ContainsFunc(o.allDirs(), func(d *Dir) bool { return !d.table.Empty() })
	for i := 0; i < len(missed) && hasFiles; i++ {
		m := &missed[i]
		asked, _ := o.askedIn.LoadAndDelete(m.ID)
		if askedIn, _ := asked.(*Dir); !m.Away || askedIn != nil {
			release := o.Exclude(m.From, m.To)
			o.CarriedOut(m.Number)
			o.carryOut(m, askedIn)
			release()
		}
	}
	if o.CarriedOut(count); count > 0 {
		o.noteMoves(movesNote{Count: count, Last: o.LastMove()})
	} else {
		_ = o.store.ledger.SetNote(o.movesKey(), "")
	}
}

// carryOut needs the locks that Exclude takes.
func (sp *Space) carryOut(m *mirror.Moved, askedIn *Dir) {
	note := movesNote{Count: m.Number, Last: m.ID}
	for _, d := range sp.excluded {
		if m.Link {
			d.repeatLink(m)
		} else {
			note.Steps = append(note.Steps, d.plan(m, d == askedIn)...)
		}
	}
	sp.takeSteps(note)
	sp.outlastListings(m.From, m.To)
}

// takeSteps leaves a crash nothing that doing the same again would not mend.
func (sp *Space) takeSteps(note movesNote) {
	for sp.noteMoves(note); len(note.Steps) > 0; sp.noteMoves(note) {
		s := note.Steps[0]
		d := sp.openDir(string(s.Root))
		if err := s.carry(Locked{d.File(string(s.From))}, Locked{d.File(string(s.To))}); err != nil {
			sp.Log.Error().Err(err).Str("path", d.File(string(s.From)).Path).Msg("cannot repeat a rename on this node")
		}
		d.Release()
		note.Steps = note.Steps[1:]
	}
}

func (s *Store) recoverMoves() {
	for key, text := range s.ledger.Notes(movesPrefix) {
		var note movesNote
		if json.Unmarshal([]byte(text), &note) == nil && len(note.Steps) > 0 {
			sp := s.Reopen(strings.TrimPrefix(key, movesPrefix))
			sp.takeSteps(note)
			sp.Release()
		}
	}
}

// plan removes what a rename outdates in this directory, and returns what moves.
func (d *Dir) plan(m *mirror.Moved, asked bool) (steps []step) {
	from, to := Locked{d.File(m.From)}, Locked{d.File(m.To)}
	add := func(from, to string, side mirror.Side) {
		steps = append(steps, step{[]byte(d.Root), []byte(from), []byte(to), asked, side.Overrides(m.By, d.store.Node), m.Logged})
	}
	forth := from.follows(m.Source, m.Logged)
	back := m.Exchange && to.follows(m.Target, m.Logged)
	switch {
	case forth && back:
		add(m.From, swapName, m.Source)
		add(m.To, m.From, m.Target)
		add(swapName, m.To, m.Source)
	case forth:
		add(m.From, m.To, m.Source)
	case back:
		add(m.To, m.From, m.Target)
	}
	// A replica of what is replaced may be all that is left of the name, until its successor is here.
	if !forth && !back && (!d.HoldsReplicas() || m.Source.Dir) {
		to.clear(m.Source.Overrides(m.By, d.store.Node), asked, m.Logged)
	}
	return steps
}

// inFlight reports whether a version of this node's will reach the log after a
// rename, given the newest that was before it.
func inFlight(r ledger.Record, logged uint64) bool {
	return r.Owned() && r.Flags&ledger.Logged == 0 && r.Version > logged
}

// follows reports whether what is here is what a rename moves. An older version
// of it is removed.
func (l Locked) follows(side mirror.Side, logged uint64) bool {
	r := l.Record()
	stamp, _ := disk.Lstat(l.Path)
	switch {
	case side.Dir && stamp.IsDir():
		return true
	case side.Dir, r.IsDir(), r.Version == 0:
	case r.State == ledger.Identical && side.Owner != l.Dir.store.Node, r.Flags&ledger.Edited != 0 && !r.Matches(stamp):
	case r.Version == side.Version, side.Owner == l.Dir.store.Node && (r.Owned() || r.State == ledger.Withdrawn):
		return true
	}
	l.clear(false, false, logged)
	return false
}

// clear removes what a rename has replaced, and reports whether the name is free.
// overrides takes a file that is being written too, and asked a user's own.
func (l Locked) clear(overrides, asked bool, logged uint64) bool {
	r, draft := l.Record(), l.Draft()
	stamp, err := disk.Lstat(l.Path)
	switch {
	case stamp.IsDir():
		l.Dir.making.Lock()
		defer l.Dir.making.Unlock()
		return (asked || r.IsDir() || l.Dir.store.Posix) && l.removeDir() == nil
	case !overrides && (l.beingWritten() || inFlight(r, logged)):
		return false
	case failure.IsAbsent(err):
	case asked, draft == nil && r.State != ledger.Identical && (r.Version != 0 && r.Matches(stamp) || inFlight(r, logged)):
		err = disk.Remove(l.Path)
	case l.inspect(Reader{}).Presence == Copied && r.Version == 0:
		err = disk.Remove(l.Path)
	case overrides:
		err = l.setAside(Reader{}, "another node has renamed a file onto it")
	default:
		// It is the user's, and is set aside if the published file is ever opened here.
		l.putOrLog(withoutVersion(r))
		return false
	}
	l.dropReplaced()
	return err == nil || failure.IsAbsent(err)
}

// dropReplaced ends all that is known of a file that has gone.
func (l Locked) dropReplaced() {
	r := l.Record()
	if draft := l.Draft(); draft != nil {
		draft.Removed(l)
	}
	l.dropEdit(nil)
	l.forgetModification()
	l.retire(r.Version)
	l.putOrLog(ledger.Record{})
}

// carry renames a file or a tree on disk, and its records with it.
func (s *step) carry(from, to Locked) error {
	stamp, err := disk.Lstat(from.Path)
	if err == nil {
		if done, err := s.moveOnDisk(from, to, stamp); done || err != nil {
			return err
		}
	} else if r := from.Record(); r.State == ledger.Withdrawn {
		to.clear(s.Replaces, s.Asked, s.Logged)
	}
	s.rekey(from, to, stamp)
	return nil
}

// moveOnDisk reports whether it has dealt with the records too.
func (s *step) moveOnDisk(from, to Locked, stamp disk.Stamp) (done bool, err error) {
	if err := to.Parent().makeDir(); err != nil {
		return true, err
	}
	there, _ := disk.Lstat(to.Path)
	old := to.Record()
	switch {
	case stamp.IsDir() && there.IsDir():
		from.Dir.reshaped.Add(1)
		if err := disk.Rename(from.Path, to.Path); !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.EEXIST) {
			return false, err
		}
		return true, s.merge(from, to)
	case !stamp.IsDir() && there.Exists() && !there.IsDir() && there.Inode != stamp.Inode &&
		(s.Asked || to.Draft() == nil && old.State != ledger.Identical && old.Matches(there) && (s.Replaces || !inFlight(old, s.Logged))):
		// Programs without DYAD see the one file or the other, too.
		if err := disk.Rename(from.Path, to.Path); err != nil {
			return true, err
		}
		to.dropReplaced()
		return false, nil
	case to.clear(s.Replaces || stamp.IsDir(), s.Asked, s.Logged):
		if stamp.IsDir() {
			from.Dir.reshaped.Add(1)
		}
		return false, disk.Rename(from.Path, to.Path)
	}
	if r := from.Record(); r.Owned() || from.Draft() != nil || stamp.IsDir() {
		if err := to.setAside(Reader{}, "another node has renamed a file onto it"); err != nil {
			return true, err
		}
		return false, disk.Rename(from.Path, to.Path)
	}
	// What is being written there will replace the copy anyway.
	from.clear(false, false, s.Logged)
	return true, nil
}

// merge moves a directory's contents into one that, on this node, is not empty.
func (s *step) merge(from, to Locked) error {
	entries, err := disk.ReadDir(from.Path)
	for _, entry := range entries {
		child, each := from.child(entry.Name()), *s
		r := child.Record()
		each.Replaces, each.Asked = r.Owned(), false
		if entry.IsDir() || s.Asked || !child.isUsers() {
			err = errors.Join(err, each.carry(child, to.child(entry.Name())))
		}
	}
	from.Dir.making.Lock()
	defer from.Dir.making.Unlock()
	if r := from.Record(); r.IsDir() && r.Owned() {
		err = errors.Join(err, to.recordDir(r.State, r.Version))
	}
	from.forgetDir()
	_ = from.removeDir()
	return err
}

// child is for a name in a tree whose locks are all held.
func (l Locked) child(base string) Locked { return Locked{l.Dir.File(mirror.Join(l.Name, base))} }

// isUsers reports whether a file is none that DYAD has published or copied, or is about to.
func (l Locked) isUsers() bool {
	r := l.Record()
	return !r.HasDraft() && (r.State == ledger.Unpublished && !l.Dir.copies.has(l.Name) || r.State == ledger.Identical)
}

// rekey moves what is known of a name, whose file has moved, and of all below it.
// before is what the file was until then, if that is known.
func (s *step) rekey(from, to Locked, before disk.Stamp) {
	if entries, err := disk.ReadDir(to.Path); err == nil {
		for _, entry := range entries {
			oldName, newName := from.child(entry.Name()), to.child(entry.Name())
			if entry.IsDir() || s.Asked || !oldName.isUsers() || !newName.isUsers() {
				s.rekey(oldName, newName, disk.Stamp{})
			} else if !strings.HasPrefix(entry.Name(), local.TempPrefix) && from.Name != swapName && to.Name != swapName {
				// A user's own file stays where the user put it.
				_ = errors.Join(disk.MakeDir(from.Path), disk.Rename(newName.Path, oldName.Path))
			}
		}
	}
	r := from.Record()
	if r == (ledger.Record{}) {
		return
	}
	if now, _ := disk.Lstat(to.Path); r.Ctime != 0 && r.Ctime == before.Ctime {
		r.Ctime = now.Ctime
	}
	if r.IsDir() {
		from.Dir.making.Lock()
		defer from.Dir.making.Unlock()
		delete(from.Dir.shown, from.Name)
		delete(from.Dir.shown, to.Name)
	}
	from.retire(r.Version)
	to.putOrLog(r)
	from.Dir.moveState(from.Name, to.Name)
	from.moveEdit(to)
	if draft := from.Draft(); draft != nil {
		draft.Moved(from, to)
	}
	from.putOrLog(ledger.Record{})
}

func (d *Dir) moveState(from, to string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	moveKey(d.begun, from, to)
	moveKey(d.modified, from, to)
	moveKey(d.orphans, from, to)
}

func moveKey[V any](m map[string]V, from, to string) {
	if value, ok := m[from]; ok {
		m[to] = value
		delete(m, from)
	}
}
