package store

// A file that is changed without being replaced starts from one version, and
// its entry holds only if that is still the newest. merge.go has what happens
// if it is not.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
)

const editPrefix = "edit\x00"

// Intent is what a writer does to a file.
type Intent uint8

// The intents.
const (
	// Replaces: nothing of the earlier version matters.
	Replaces Intent = iota
	Appends
	ChangesInPlace
)

// base is the version that an edit starts from. Its zero is an absent file.
type base struct {
	Version uint64 `json:"version,omitempty"`
	Size    int64  `json:"size,omitempty"`
	Sum     uint64 `json:"sum,omitempty"`
	Summed  bool   `json:"summed,omitempty"`
}

func baseOf(r ledger.Record) base {
	if r.State == ledger.Unpublished || r.State == ledger.Withdrawn || r.IsDir() {
		return base{}
	}
	return base{r.Version, r.Size, r.Sum, r.Flags&ledger.Summed != 0}
}

func baseOfEntry(e *mirror.Entry) base {
	return base{e.Version, e.Size, e.Sum, e.Flags&mirror.Summed != 0}
}

// edit lasts from a file's open until the log has accepted it. The name's lock
// guards it, and the ledger keeps its exported fields.
type edit struct {
	Base    base `json:"base"`
	InPlace bool `json:"in_place,omitempty"`
	// Replaces says that the next version wins whatever came before, and Detached
	// that it is another file than the one that had the name.
	Replaces bool `json:"replaces,omitempty"`
	Detached bool `json:"detached,omitempty"`
	// Proposed is the version whose entry awaits the log's word, or was refused.
	Proposed uint64 `json:"proposed,omitempty"`
	// Merged is the Base of the version MergedAs, for a crash as that is put in place.
	Merged   base   `json:"merged,omitzero"`
	MergedAs uint64 `json:"merged_as,omitempty"`

	// file changes with a rename.
	file atomic.Pointer[File]
	// lastWins is for a new file without --posix, and conditional for the entry of Proposed.
	lastWins, conditional bool
	refused, settling     bool
	together              *Together
	verdict               *Verdict
}

// Verdict is what becomes of an edit, for the programs that closed the file.
type Verdict struct {
	space    *Space
	awaited  atomic.Bool
	progress request.Progress
	given    chan struct{}
	err      error
	notice   string
}

// Await returns once a change that depends on an earlier version is in the
// catalog, or has failed. It returns at once for any other, and for nil.
func (v *Verdict) Await(ctx context.Context) error {
	if v == nil || !v.awaited.Load() {
		return nil
	}
	if err := v.space.Commit(ctx, false); err != nil {
		return err
	}
	defer request.Follow(ctx, &v.progress)()
	select {
	case <-v.given:
		return v.err
	case <-ctx.Done():
		return failure.Interrupted(ctx, "another node has changed it too, and the two changes are not joined yet")
	}
}

// Notice returns a line for the program, if there is one by now.
func (v *Verdict) Notice() string {
	if v != nil {
		select {
		case <-v.given:
			return v.notice
		default:
		}
	}
	return ""
}

// give passes a result to those who wait, and starts over for later ones.
func (x *edit) give(err error) {
	v := x.verdict
	x.verdict, v.err = &Verdict{space: v.space, given: make(chan struct{})}, err
	close(v.given)
}

func (f File) edit() *edit {
	f.Dir.mu.Lock()
	defer f.Dir.mu.Unlock()
	return f.Dir.edits[f.Name]
}

func (l Locked) setEdit(x *edit) {
	x.file.Store(&l.File)
	if x.verdict == nil {
		x.verdict = &Verdict{space: l.Dir.Space, given: make(chan struct{})}
	}
	l.Dir.mu.Lock()
	defer l.Dir.mu.Unlock()
	l.Dir.edits[l.Name] = x
}

// lock locks whichever name the edit has now.
func (x *edit) lock() Locked {
	for {
		f := x.file.Load()
		l := f.Lock()
		if x.file.Load() == f {
			return l
		}
		l.Unlock()
	}
}

// keepEdit needs no note for an edit that the log cannot refuse.
func (l Locked) keepEdit(x *edit) error {
	note := []byte{}
	if !x.lastWins && (!x.Detached || x.Proposed != 0 && x.conditional) {
		note, _ = json.Marshal(x)
	}
	return l.Dir.store.ledger.SetNote(l.noteKey(editPrefix), string(note))
}

func (l Locked) takeEdit() *edit {
	l.Dir.mu.Lock()
	x := l.Dir.edits[l.Name]
	delete(l.Dir.edits, l.Name)
	l.Dir.mu.Unlock()
	if x != nil {
		_ = l.Dir.store.ledger.SetNote(l.noteKey(editPrefix), "")
	}
	return x
}

func (l Locked) dropEdit(err error) {
	if x := l.takeEdit(); x != nil {
		x.give(err)
	}
}

func (l Locked) moveEdit(to Locked) {
	if x := l.takeEdit(); x != nil {
		to.setEdit(x)
		_ = to.keepEdit(x)
	}
}

// Edit notes what a writer is about to do. joins says that the file has a draft already,
// and posix that the writer has the rules of --posix.
func (l Locked) Edit(intent Intent, joins, posix bool) error {
	x := l.edit()
	switch {
	case x == nil && intent == Replaces:
		return nil
	case x == nil:
		x = &edit{Base: baseOf(l.Record()), Replaces: joins}
		x.lastWins = intent == ChangesInPlace && x.Base.Version == 0 && !posix
		l.setEdit(x)
	}
	x.InPlace, x.Replaces = x.InPlace || intent == ChangesInPlace, x.Replaces || intent == Replaces
	if err := l.keepEdit(x); err != nil {
		return failure.Disk("record that it is being written", err)
	}
	return nil
}

// Replaced notes that a program has put another file under the name, whose entry
// then goes with the others of that rename.
func (l Locked) Replaced(together *Together) {
	l.dropEdit(nil)
	l.setEdit(&edit{Replaces: true, Detached: true, together: together})
}

// Verdict returns that of the name's edit, or nil.
func (l Locked) Verdict() *Verdict {
	if x := l.edit(); x != nil {
		return x.verdict
	}
	return nil
}

// IsProposed reports whether the log may yet refuse the file's version, or has.
func (l Locked) IsProposed() bool {
	x := l.edit()
	return x != nil && x.Proposed != 0 && x.conditional
}

// IsRefused reports whether the log has refused the file's version, which is yet to be settled.
func (l Locked) IsRefused() bool {
	x := l.edit()
	return x != nil && x.refused
}

// onlyAppendedTo reports whether the file still starts with its record's version.
func (l Locked) onlyAppendedTo() bool {
	x, d := l.edit(), l.Draft()
	return x != nil && d != nil && !x.InPlace && !x.Replaces && !d.Mapped()
}

// followCopy is for a file that was absent when its writer asked, and that a reader
// had fetched by the time of the writer's own open.
func (x *edit) followCopy(old, next ledger.Record) {
	if x.Base.Version == 0 && x.Proposed == 0 && old.Inode == next.Inode && (old.Cached() || old.State == ledger.Former) {
		x.Base, x.lastWins = baseOf(old), false
	}
}

// propose gives the entry of an edited file its condition.
func (l Locked) propose(x *edit, e *mirror.Entry) error {
	if x.Detached {
		e.Flags |= mirror.Detached
	}
	if x.conditional = !x.Replaces && !x.lastWins && e.Kind == mirror.File; x.conditional {
		e.Flags, e.Ref = e.Flags|mirror.Conditional, cmp.Or(x.Proposed, x.Base.Version)
		x.verdict.awaited.Store(true)
	} else {
		x.Base, x.lastWins = baseOfEntry(e), x.lastWins && !x.Replaces
		x.InPlace = x.InPlace && l.Draft() != nil
	}
	x.Proposed, x.refused = e.Version, false
	err := l.keepEdit(x)
	x.Replaces, x.Detached, x.together = false, false, nil
	return err
}

// editAccepted is for a version of this node's that the log has taken.
func (l Locked) editAccepted(c *mirror.Change) {
	x := l.edit()
	if x == nil || c.Owner != l.Dir.store.Node || c.Version < x.Base.Version || c.Version > x.Proposed {
		return
	}
	if x.lastWins && c.Replaced.Version != 0 && c.Replaced.Owner != c.Owner && (c.Replaced.Sum != c.Sum || c.Flags&mirror.Summed == 0) {
		x.verdict.notice = fmt.Sprintf("%s: node %s created it at the same time, and this file replaces that one: "+
			"give each writer a name of its own, or start with --posix to have the second refused", l.Path, c.Replaced.Owner)
	}
	if x.Base, x.lastWins = baseOfEntry(&c.Entry), false; c.Version == x.Proposed {
		x.Proposed = 0
		x.give(nil)
	}
	if x.Proposed == 0 && l.Draft() == nil {
		l.dropEdit(nil)
	} else {
		_ = l.keepEdit(x)
	}
}

// refused is for a version of this node's that the log has not taken.
func (l Locked) refused(version uint64, why unix.Errno) {
	x := l.edit()
	switch {
	case l.Record().Version != version:
	case why != unix.ESTALE || x == nil:
		l.lose(why, "another node has made it a directory, or a file of the directory above it")
	default:
		x.refused = true
		l.startSettling(x)
	}
}

// reconcileEdit reports whether the record is a proposal that a log which has
// been read anew does not show as the newest.
func (f File) reconcileEdit(sent uint64) bool {
	if f.edit() == nil {
		return false
	}
	l := f.Lock()
	defer l.Unlock()
	x, sp, r := l.edit(), f.Dir.Space, l.Record()
	newest, _ := sp.Lookup(f.Name)
	switch {
	case x == nil || x.Proposed == 0:
		return false
	case sp.Refusal(x.Proposed) != 0:
		l.refused(x.Proposed, sp.Refusal(x.Proposed))
		return true
	case newest.Version == x.Proposed || sp.Lost(x.Proposed) || !x.conditional && x.Proposed <= sent:
		e, _ := f.Entry(r)
		l.editAccepted(&mirror.Change{Entry: e})
		return false
	case x.Proposed <= sent:
		x.refused = true
		l.startSettling(x)
	}
	return x.conditional
}

func (s *Store) recoverEdits() {
	for key, text := range s.ledger.Notes(editPrefix) {
		parts, x := strings.Split(key, "\x00"), &edit{conditional: true}
		if len(parts) != 4 || parts[2] == "" || json.Unmarshal([]byte(text), x) != nil {
			_ = s.ledger.SetNote(key, "")
			continue
		}
		d := s.reopenDir(parts[1], parts[2])
		l := d.File(parts[3]).Lock()
		r := l.Record()
		switch {
		case x.MergedAs != 0 && r.Version == x.MergedAs:
			x.Base, x.Proposed = x.Merged, x.MergedAs
		case r.Version == x.Base.Version:
			x.Proposed, x.Replaces = 0, x.Replaces && x.Proposed == 0
		case x.Proposed != 0 && r.Owned():
			// The crash may have come between the note and the record.
			x.Proposed = r.Version
		}
		if l.setEdit(x); x.Proposed != 0 {
			x.verdict.awaited.Store(true)
		} else if !r.HasDraft() {
			l.dropEdit(nil)
		}
		l.Unlock()
		d.Release()
	}
}

// GiveMode gives a file that a program is about to replace the mode of the version that it replaces.
func (f File) GiveMode(e mirror.Entry) {
	l := f.Lock()
	defer l.Unlock()
	if r := l.Record(); !r.Owned() && r.Version != e.Version {
		_ = disk.CreateEmpty(f.Path)
		_ = disk.Chmod(f.Path, e.Mode)
	}
}
