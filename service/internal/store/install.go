package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
)

// copyRecord describes a local file that has a published version's bytes.
func (l Locked) copyRecord(e mirror.Entry, stamp disk.Stamp) ledger.Record {
	r := withoutVersion(l.Record())
	r.State, r.Version, r.Sum, r.Flags = ledger.Copy, e.Version, e.Sum, r.Flags|ledger.Logged
	r.SetStamp(stamp)
	r.Ctime = 0
	if e.Flags&mirror.Summed != 0 {
		r.Flags |= ledger.Summed
	}
	if !r.HasDraft() {
		r.Holder = l.Dir.store.cache.uses.Add(1)
	}
	return r
}

// Install puts a verified copy under its name, and closes the Stage. It returns
// failure.ErrOutdated if the name has gained a file that must stay.
func (s *Stage) Install(ctx context.Context, who Reader) error {
	return s.install(ledger.Copy, func(f File) (Locked, bool, error) { return f.makeWay(ctx, who, s.Entry) })
}

// InstallLoaded is Install for a file from the origin, and queues its entry.
func (s *Stage) InstallLoaded(ctx context.Context, who Reader) error {
	err := s.install(ledger.Loaded, func(f File) (Locked, bool, error) { return f.makeWay(ctx, who, s.Entry) })
	if err == nil {
		s.transfer.Dir.Space.Queue(s.Entry)
	}
	return err
}

// InstallIfAbsent is Install for a file that must displace no other.
func (s *Stage) InstallIfAbsent() error {
	return s.install(ledger.Copy, func(f File) (Locked, bool, error) {
		l := f.Lock()
		// Linking an unnamed file fails by itself if the name is taken.
		if l.Record() != (ledger.Record{}) || s.file.Named() && !l.IsGone() {
			return l, false, failure.ErrOutdated
		}
		return l, false, nil
	})
}

// install takes a function that locks the name, even if it fails, and reports
// whether there is an outdated version to replace.
func (s *Stage) install(state ledger.State, makeWay func(File) (l Locked, replaces bool, err error)) error {
	l, replaces, err := makeWay(s.transfer.File)
	defer l.Unlock()
	// A program may run the file as soon as it has its name, which fails
	// while it is open for writing.
	defer s.close()
	s.transfer.stage = nil
	if err != nil {
		return err
	} else if s.lostItsDir() {
		return failure.ErrOutdated
	}
	stamp, err := s.file.Describe(s.Entry.Mode, s.Entry.Mtime)
	if err != nil {
		return failure.Disk("store it", err)
	}
	r := l.copyRecord(s.Entry, stamp)
	r.State = state
	if state == ledger.Loaded {
		r.Flags &^= ledger.Logged
	}
	if replaces {
		err = s.replace(l, r)
	} else {
		err = s.place(l, r)
	}
	switch {
	case errors.Is(err, unix.EEXIST):
		return failure.ErrOutdated
	case err != nil:
		return failure.Disk("store it", err)
	case state == ledger.Copy && l.Dir.Space.hasWithdrawn(s.Entry):
		// The withdrawal came during the fetch, and found nothing to remove.
		_ = disk.Remove(l.Path)
		l.putOrLog(withoutVersion(r))
		return failure.ErrOutdated
	}
	return nil
}

func (sp *Space) hasWithdrawn(e mirror.Entry) bool {
	_, published := sp.Lookup(e.Name)
	return !published && sp.Heard(e.Owner, e.Version)
}

// In both replace and place, the ledger describes whichever file a crash leaves
// under the name.
func (s *Stage) replace(l Locked, r ledger.Record) error {
	s.note.Record = new(r)
	if err := s.name(); err != nil {
		return err
	}
	if err := s.file.Replace(); err != nil {
		return err
	}
	return l.put(r)
}

func (s *Stage) place(l Locked, r ledger.Record) error {
	if err := l.put(r); err != nil {
		return err
	}
	err := s.file.Place()
	if err != nil {
		l.putOrLog(withoutVersion(r))
	}
	return err
}

// makeWay locks the name, reports whether an outdated version is at its path,
// and sets any other file aside.
func (f File) makeWay(ctx context.Context, who Reader, e mirror.Entry) (l Locked, replaces bool, err error) {
	l = f.Lock()
	found := l.inspect(who)
	if found.Presence == Untracked && f.Dir.SharedWithService() {
		// It may be the owner's next version, or another service's copy of this one.
		if disk.HasWriter(f.Path) {
			return l, false, failure.ErrChanging
		}
		l.Unlock()
		identical, err := f.IsIdentical(ctx, found.Stamp, e)
		l = f.Lock()
		if err != nil {
			return l, false, err
		} else if identical || l.inspect(who) != found {
			return l, false, failure.ErrOutdated
		}
	}
	switch found.Presence {
	case Absent:
		return l, false, nil
	case Copied:
		if found.InUse {
			// What its writer is about to write would go with it.
			return l, false, failure.ErrOutdated
		}
		return l, true, nil
	case Special, Own, Writing:
		return l, false, failure.ErrOutdated
	}
	return l, false, l.setAside(who, "it differs from the published file")
}

// SetAsideCopy clears the path of a copy whose name is no longer published.
func (f File) SetAsideCopy(who Reader) error {
	l := f.Lock()
	defer l.Unlock()
	found := l.inspect(who)
	if found.Presence != Copied || found.HasDraft {
		return nil
	} else if found.Record.Version == 0 {
		return l.removeCopy()
	}
	return l.setAside(who, "it is a copy of a name that is no longer published")
}

// RemoveCopy removes an outdated copy, if it is still as it was seen.
func (f File) RemoveCopy(who Reader, seen disk.Stamp) error {
	l := f.Lock()
	defer l.Unlock()
	if found := l.inspect(who); found.Presence != Copied || found.Stamp != seen {
		return nil
	}
	return l.removeCopy()
}

func (l Locked) removeCopy() error {
	if err := disk.Remove(l.Path); err != nil {
		return failure.Disk("remove an outdated copy", err)
	}
	return l.Forget(false)
}

// HasBytesOf reports whether an outdated copy, or one that an earlier group has
// left, has a version's checksum.
func (l *Local) HasBytesOf(e mirror.Entry) bool {
	r := &l.Record
	return l.Presence == Copied && !l.HasDraft && l.Stamp.IsRegular() && r.State != ledger.Identical && r.Flags&(ledger.Edited|ledger.Unverified) == 0 &&
		e.Kind == mirror.File && r.Flags&ledger.Summed != 0 && e.Flags&mirror.Summed != 0 && r.Sum == e.Sum && r.Size == e.Size
}

// Adopt makes a file that HasBytesOf a version its copy, if it is still as it was seen.
func (f File) Adopt(who Reader, seen *Local, e mirror.Entry) error {
	l := f.Lock()
	defer l.Unlock()
	if now := l.inspect(who); now.Stamp != seen.Stamp || !now.HasBytesOf(e) {
		return nil
	} else if disk.HasOtherNames(f.Path) {
		return l.removeCopy()
	}
	err := cmp.Or(disk.Chmod(f.Path, e.Mode), disk.SetMtime(f.Path, e.Mtime))
	if stamp, _ := disk.Lstat(f.Path); err == nil {
		err = l.put(l.copyRecord(e, stamp))
	}
	if err != nil {
		return failure.Disk("store it", err)
	}
	return nil
}

// InstallLink makes a published link or, for an entry without a Version, one of the origin's.
func (f File) InstallLink(ctx context.Context, who Reader, e mirror.Entry) error {
	l, replaces, err := f.makeWay(ctx, who, e)
	defer l.Unlock()
	if err != nil {
		return err
	}
	if now, _ := f.Dir.Space.Lookup(f.Name); now.Version != e.Version {
		return failure.ErrOutdated
	} else if err := f.Parent().MakeDir(); err != nil {
		return err
	}
	if replaces {
		_ = disk.Remove(f.Path)
	}
	var stamp disk.Stamp
	if err = disk.Symlink(f.linkText(e), f.Path); err == nil {
		stamp, err = disk.Lstat(f.Path)
	}
	if err == nil {
		// A record needs a version.
		e.Version = max(e.Version, 1)
		err = l.put(l.copyRecord(e, stamp))
	}
	if err != nil {
		return failure.Disk("make the link", err)
	}
	return nil
}

// IsIdentical reports whether an Untracked file, as it was seen, has the
// published bytes.
func (f File) IsIdentical(ctx context.Context, seen disk.Stamp, e mirror.Entry) (bool, error) {
	if e.Kind == mirror.Link {
		var here mirror.Entry
		return f.describeLink(&here) == nil && f.linkText(here) == f.linkText(e), nil
	}
	if !seen.IsRegular() || seen.Size != e.Size {
		return false, nil
	}
	if e.Flags&mirror.Summed == 0 {
		// Whole seconds say little, unless this may be the owner's very file.
		return seen.Mtime == e.Mtime && (e.Mtime%int64(time.Second) != 0 || f.Dir.SharedWithService()), nil
	}
	fd, stamp, err := disk.OpenToRead(f.Path)
	if failure.IsShortage(err) {
		return false, failure.Disk("compare it with the published file", err)
	} else if err != nil {
		return false, nil
	}
	defer unix.Close(fd)
	if stamp != seen {
		return false, failure.ErrOutdated
	}
	var progress request.Progress
	defer request.Follow(ctx, &progress)()
	same, _ := f.Dir.store.hasSum(ctx, fd, stamp.Size, e.Sum, &progress)
	if ctx.Err() != nil {
		return false, failure.Interrupted(ctx, "reading the local file makes no progress")
	}
	return same, nil
}

// RecordIdentical notes that the user's own file is a published version.
func (f File) RecordIdentical(stamp disk.Stamp, e mirror.Entry) error {
	l := f.Lock()
	defer l.Unlock()
	if r := l.Record(); r.Owned() && r.Matches(stamp) {
		// This node has published it meanwhile.
		return nil
	}
	r := l.copyRecord(e, stamp)
	r.State, r.Ctime = ledger.Identical, stamp.Ctime
	if err := l.put(r); err != nil {
		return failure.Disk("record it", err)
	}
	return nil
}
