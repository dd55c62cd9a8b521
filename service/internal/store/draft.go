package store

import (
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
)

// Draft is what the store asks of a file that is being written, or that was
// and is not published. Its methods are called under the name's lock.
type Draft interface {
	// CountsAsChanged reports whether the file may differ from its record
	// though its stamp does not, and Mapped whether it may through a mapping.
	CountsAsChanged() bool
	Mapped() bool
	// InProgress is false for a file that only a new writer can publish, and
	// Reason then says why.
	InProgress() bool
	Reason() string
	// IsUnreadable reports whether the file is complete, and waits for a chmod.
	IsUnreadable() bool
	// Growth says how it is being written.
	Growth() Growth
	// WrittenBy reports whether a reader would be waiting for itself.
	WrittenBy(Reader) bool
	// Removed ends the draft, whose file has gone.
	Removed(Locked)
	// Moved takes the draft, whose file has been renamed, from one name to another.
	Moved(from, to Locked)
}

// Draft returns the name's draft, or nil.
func (l Locked) Draft() Draft {
	l.Dir.mu.Lock()
	defer l.Dir.mu.Unlock()
	return l.Dir.drafts[l.Name]
}

// SetDraft sets what Draft returns.
func (l Locked) SetDraft(d Draft) {
	l.Dir.mu.Lock()
	if d == nil {
		delete(l.Dir.drafts, l.Name)
	} else {
		l.Dir.drafts[l.Name] = d
	}
	_, orphaned := l.Dir.orphans[l.Name]
	l.Dir.mu.Unlock()
	if d != nil {
		return
	}
	l.EndBegin()
	if x := l.edit(); x != nil && x.Proposed == 0 {
		l.dropEdit(nil)
	} else if l.IsProposed() {
		// Earlier closes may have left the verdict to the last, even if that has added nothing.
		x.verdict.awaited.Store(true)
	}
	if r := l.Record(); orphaned && r.State == ledger.Former && l.Dir.Space.wasRemoved(l.Name, r.Version) {
		// It was removed for the group while a writer, who has changed nothing, had it open.
		l.overtake(r.Version, true)
	}
}

// Mark notes in the ledger that the file is ledger.Begun or ledger.Held, and by
// whom, or with no flag that it is neither.
func (l Locked) Mark(flag ledger.Flags, holder uint64) error {
	if flag == ledger.Begun && holder == 0 {
		l.EndBegin()
	}
	r := l.Record()
	if had := r.Flags & (ledger.Begun | ledger.Held); had == flag && (flag == 0 || r.Holder == holder) {
		return nil
	}
	if flag == 0 {
		holder = l.Dir.store.cache.uses.Add(1)
	}
	r.Flags, r.Holder = r.Flags&^(ledger.Begun|ledger.Held)|flag, holder
	if err := l.put(r); err != nil {
		return failure.Disk("record that it is being written", err)
	}
	return nil
}

const draftPrefix = "draft\x00"

// SetDraftNote keeps in the ledger what Mark has no room for. An empty one is removed.
func (f File) SetDraftNote(note string) error {
	if err := f.Dir.store.ledger.SetNote(f.noteKey(draftPrefix), note); err != nil {
		return failure.Disk("record who is writing it", err)
	}
	return nil
}

// DraftNote returns what SetDraftNote kept.
func (f File) DraftNote() string { return f.Dir.store.ledger.Note(f.noteKey(draftPrefix)) }

func (l Locked) beingWritten() bool {
	d := l.Draft()
	return d != nil && d.InProgress()
}

// BeingWritten reports whether the file may yet be published by its writers.
func (f File) BeingWritten() bool {
	l := f.Lock()
	defer l.Unlock()
	return l.beingWritten()
}

// IsUnreadable reports whether the file is complete, and waits for a chmod.
func (f File) IsUnreadable() bool {
	l := f.Lock()
	defer l.Unlock()
	d := l.Draft()
	return d != nil && d.IsUnreadable()
}

// MarkEdited lets a file that a consumer is about to write stand until a newer
// version than the mirror's is published.
func (f File) MarkEdited() error {
	before := f.Record()
	settled := before.Version == 0 || before.Stamp().Settle(f.Path)
	l := f.Lock()
	defer l.Unlock()
	r := l.Record()
	if e, _ := f.Dir.Space.Lookup(f.Name); (e.Version != r.Version || !settled) && !r.Owned() {
		r = withoutVersion(r)
		r.Version = e.Version
	} else if r.Flags&ledger.Edited != 0 {
		return nil
	}
	r.Flags |= ledger.Edited
	if err := l.put(r); err != nil {
		return failure.Disk("record that it is being written", err)
	}
	return nil
}

// KeepAsEdited is MarkEdited for a file that a consumer has renamed to this name.
func (l Locked) KeepAsEdited() error {
	e, _ := l.Dir.Space.Lookup(l.Name)
	if err := l.put(ledger.Record{Version: e.Version, Flags: ledger.Edited}); err != nil {
		return failure.Disk("record it", err)
	}
	return nil
}

// IsGone reports whether there is certainly no file of that name.
func (f File) IsGone() bool {
	_, err := disk.Lstat(f.Path)
	return failure.IsAbsent(err)
}

// WrittenBy reports whether a reader that waited for the file would wait for itself.
func (f File) WrittenBy(who Reader) bool {
	l := f.Lock()
	defer l.Unlock()
	d := l.Draft()
	return d != nil && d.WrittenBy(who)
}

// IsOnlyAppendedTo reports whether the file is being written, and still starts with a record's version.
func (f File) IsOnlyAppendedTo(r ledger.Record) bool {
	l := f.Lock()
	defer l.Unlock()
	return l.Record().Version == r.Version && l.onlyAppendedTo()
}
