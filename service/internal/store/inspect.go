package store

import (
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// Presence is what a name is on this node, before the catalog is asked.
type Presence uint8

// The kinds of presence.
const (
	// Absent: there is no file.
	Absent Presence = iota
	// Special: it is nothing that DYAD moves, or the kernel rejects the path.
	Special
	// Own: this node owns it, or the reader itself is writing it.
	Own
	// Writing: another program is writing it.
	Writing
	// Unfinished: its writer failed.
	Unfinished
	// Copied: it is the version in its record.
	Copied
	// Edited: a consumer has written over the version in its record.
	Edited
	// Untracked: the service has never seen it.
	Untracked
)

// Reader is the program that looks at a file.
type Reader struct {
	PID  int
	Task uint64
	// SharesStorage says that it expects other nodes' files in its directories.
	SharesStorage bool
	// Notifier, if set, has it print a line.
	Notifier interface{ Notice(line string) error }
}

// Local is the state of a name at one moment.
type Local struct {
	Presence Presence
	Record   ledger.Record
	Stamp    disk.Stamp
	HasDraft bool
	// InUse says that a writer has it open, whether or not it has changed it yet.
	InUse bool
	// Undecided says that it is a change which the catalog has yet to accept.
	Undecided bool
	// Obstructed says that something above it is not a directory.
	Obstructed bool
	// Reason says why a file that is Writing or Unfinished is not to be read.
	Reason string
}

// Has reports whether the file is that version, or a consumer's edit of it.
func (l *Local) Has(e mirror.Entry) bool {
	return (l.Presence == Copied || l.Presence == Edited) && describes(l.Record, e)
}

// describes also compares checksums, in case two nodes have chosen one version.
func describes(r ledger.Record, e mirror.Entry) bool {
	return r.Version == e.Version && (r.Flags&ledger.Summed == 0 || e.Flags&mirror.Summed == 0 || r.Sum == e.Sum)
}

// Inspect says what the name is to a reader.
func (f File) Inspect(who Reader) Local {
	l := f.Lock()
	defer l.Unlock()
	return l.inspect(who)
}

func (l Locked) inspect(who Reader) Local {
	r, d := l.Record(), l.Draft()
	stamp, err := disk.Lstat(l.Path)
	found := Local{Record: r, Stamp: stamp, HasDraft: d != nil, Obstructed: errors.Is(err, unix.ENOTDIR)}
	changed := d != nil && (d.CountsAsChanged() || !r.Matches(stamp))
	found.InUse = d != nil && d.InProgress()
	found.Undecided = d == nil && r.State == ledger.Original && r.Flags&ledger.Logged == 0 && l.IsProposed()
	switch {
	case failure.IsAbsent(err):
		found.Presence = Absent
	case !stamp.IsRegular() && !stamp.IsLink():
		found.Presence = Special
	case changed && d.WrittenBy(who):
		found.Presence = Own
	case changed && !d.InProgress():
		found.Presence, found.Reason = Unfinished, "it is unfinished on this node, where "+d.Reason()+"; a rerun will finish it"
	case changed:
		found.Presence, found.Reason = Writing, "it is being written on this node"
	case r.State == ledger.Original && (r.Matches(stamp) || !who.SharesStorage && !l.Dir.SharedWithService()):
		found.Presence = Own
	case r.State != ledger.Unpublished && r.Matches(stamp):
		found.Presence = Copied
	case r.Flags&ledger.Edited != 0:
		found.Presence = Edited
	default:
		found.Presence = Untracked
		if left, ok := l.Dir.copies.leftover(l.Name, stamp); ok {
			found.Presence, found.Record = Copied, left
		}
	}
	return found
}

// SharedWithService reports whether another service on this machine uses the directory.
func (d *Dir) SharedWithService() bool { return d.store.marks.shared(d.Root) }

// MayBeOthersDraft reports whether an Untracked file could be another node's
// half-written one. Where sharing was only detected, a finished file from
// before the service started is taken for the user's own.
func (f File) MayBeOthersDraft(who Reader, stamp disk.Stamp) bool {
	return who.SharesStorage || f.Dir.SharedWithService() && (stamp.ChangedSince(f.Dir.store.startedAt) || disk.HasWriter(f.Path))
}
