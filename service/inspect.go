package service

import (
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/ledger"
)

// presence is what a name is on this node, before the catalog is asked.
type presence uint8

const (
	// vacant: there is no file.
	vacant presence = iota
	// foreign: it is nothing that DYAD moves, or the kernel rejects the path.
	foreign
	// mine: this node owns it, or the program itself is writing it.
	mine
	// writing: another program is writing it.
	writing
	// unfinished: its writer failed.
	unfinished
	// copied: it is the version in its record.
	copied
	// edited: a consumer has written over the version in its record.
	edited
	// stranger: the service has never seen it.
	stranger
)

// localFile is the state of a name at one moment.
type localFile struct {
	presence presence
	record   ledger.Record
	stamp    disk.Stamp
	// obstructed says that something above it is not a directory.
	obstructed bool
	reason     string
}

func (c call) inspect(t target) localFile {
	t.store.lock(t.name)
	defer t.store.unlock(t.name)
	return c.inspectLocked(t)
}

func (c call) inspectLocked(t target) localFile {
	r := t.store.Get(t.name)
	stamp, err := disk.Lstat(t.path)
	l := localFile{record: r, stamp: stamp, obstructed: errors.Is(err, unix.ENOTDIR)}
	d := t.store.draft(t.name)
	switch {
	case err != nil && !isAbsent(err), err == nil && !stamp.IsRegular() && !stamp.IsLink():
		l.presence = foreign
	case err != nil:
		l.presence = vacant
	case d != nil && d.changed(r, stamp):
		switch left := d.unfinished.Load(); {
		case d.writtenBy(c.program):
			l.presence = mine
		case left != nil && d.writers() == 0:
			l.presence, l.reason = unfinished, "it is unfinished on this node, where "+left.Reason+"; a rerun will finish it"
		default:
			l.presence, l.reason = writing, "it is being written on this node"
		}
	case r.State == ledger.Original && (r.Matches(stamp) || !c.seesOthersFiles(t)):
		l.presence = mine
	case r.State != ledger.Unpublished && r.Matches(stamp):
		l.presence = copied
	case r.Flags&ledger.Edited != 0:
		l.presence = edited
	default:
		l.presence = stranger
	}
	return l
}

// seesOthersFiles reports whether other nodes write in the target's directory.
func (p *program) seesOthersFiles(t target) bool {
	return p.sharesStorage() || p.svc.marks.shared(t.store.Root)
}

// mayBeOthersDraft reports whether a stranger could be another node's
// half-written file. Where sharing was only detected, files from before the
// service started are taken for the user's own.
func (p *program) mayBeOthersDraft(t target, l localFile) bool {
	return p.sharesStorage() || uint64(l.stamp.Ctime) > p.svc.started && p.svc.marks.shared(t.store.Root)
}
