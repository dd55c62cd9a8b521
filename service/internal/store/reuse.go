package store

// A new version takes the blocks that it shares with the node's outdated copy from
// there. If few differ and no program has that copy open, it is patched in place,
// so that the work is that of the change. Otherwise those blocks are copied.

import (
	"cmp"
	"context"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
)

// outdated is the file under the name, as far as a new version may share its blocks.
type outdated struct {
	list  checksum.List
	stamp disk.Stamp
	// disposable says that it is DYAD's to change.
	disposable bool
}

const maxUsedByPath = 16 << 10

// UseByPath is for a version that will be opened unseen, by something that would not
// ask again if it was missing for a moment, as it is while it is patched.
func (f File) UseByPath(e mirror.Entry) {
	if e.Size > checksum.Block {
		f.Dir.store.usedByPath.Put(f, true)
	}
}

// ReusableSum returns the checksum of an outdated file whose blocks a new version may share, or zero.
func (l *Local) ReusableSum() uint64 {
	r := &l.Record
	if l.Presence != Copied || l.HasDraft || !l.Stamp.IsRegular() || r.Size <= checksum.Block || r.Flags&(ledger.Summed|ledger.Edited) != ledger.Summed {
		return 0
	}
	return r.Sum
}

// findOutdated reads the file if its sums are not known for sure. Without them it returns none.
func (t *Transfer) findOutdated(ctx context.Context, who Reader) outdated {
	s, here := t.Dir.store, t.Inspect(who)
	if here.ReusableSum() == 0 {
		return outdated{}
	}
	r := &here.Record
	old := outdated{stamp: here.Stamp, disposable: r.Version != 0 && r.State != ledger.Identical && !t.Dir.SharedWithService()}
	var known bool
	if old.list, known = s.sumsOfRecord(*r); known && r.Flags&ledger.Unverified == 0 {
		return old
	}
	fd, _, err := disk.OpenToRead(t.Path)
	if err != nil {
		return outdated{}
	}
	defer unix.Close(fd)
	if old.list, err = s.Reader(fd, &t.Progress).List(ctx, old.stamp.Size); err != nil {
		return outdated{}
	}
	return old
}

// Fill makes the file the version of a fetch, whose list is given.
func (s *Stage) Fill(ctx context.Context, who Reader, from *fetch.File, list checksum.List) error {
	defer request.Follow(ctx, &s.transfer.Progress)()
	var old outdated
	if list.Size > 0 {
		old = s.transfer.findOutdated(ctx, who)
	}
	return s.fill(ctx, from, list, old)
}

func (s *Stage) fill(ctx context.Context, from *fetch.File, list checksum.List, old outdated) error {
	reused, err := from.Into(ctx, fetch.Target{FD: s.file.FD, Have: s.have, Old: old.list, OnArrival: s.arrived})
	if err != nil {
		return err
	}
	if len(reused) > 0 {
		if changes, patches := s.takeOver(old, 2*len(reused) > len(list.Blocks)); patches {
			err = s.patch(ctx, changes, old.list, list)
		} else {
			err = s.copyOutdated(ctx, old, list, reused)
		}
	}
	if err == nil && s.Entry.Flags&mirror.Summed != 0 {
		s.transfer.Dir.store.keepSums(s.Entry.Sum, list)
	}
	return err
}

// takeOver makes the outdated copy the file of the Stage, and returns the one that was.
func (s *Stage) takeOver(old outdated, worthwhile bool) (changes int, ok bool) {
	l := s.transfer.Lock()
	defer l.Unlock()
	r := l.Record()
	_, usedByPath := l.Dir.store.usedByPath.Get(l.File)
	if !worthwhile || !old.disposable || s.inodeIsKnown || usedByPath || l.Draft() != nil || r.Owned() || r.Flags&ledger.Edited != 0 {
		return -1, false
	}
	// After a crash it must be removed, and not resumed.
	if s.note.Arrived = 0; s.keepNote() != nil {
		return -1, false
	}
	if changes, ok = s.file.TakeOver(old.stamp); ok {
		l.putOrLog(withoutVersion(r))
	}
	return changes, ok
}

// patch turns the outdated copy into the new version, and closes changes.
func (s *Stage) patch(ctx context.Context, changes int, old, list checksum.List) (err error) {
	defer unix.Close(changes)
	for _, b := range old.Without(list) {
		err = cmp.Or(err, disk.Clear(s.file.FD, b.Offset(), old.End(b)))
	}
	if err = cmp.Or(err, unix.Ftruncate(s.file.FD, list.Size)); err != nil {
		return failure.Disk("store it", err)
	}
	if err = s.copyBlocks(ctx, changes, list, list.Without(old)); err == nil {
		s.file.Admit()
	}
	return err
}

func (s *Stage) copyOutdated(ctx context.Context, old outdated, list checksum.List, reused []checksum.BlockSum) error {
	fd, _, err := disk.OpenToRead(s.transfer.Path)
	if failure.IsShortage(err) {
		return failure.Disk("read its older version", err)
	} else if err != nil {
		return failure.ErrOutdated
	}
	defer unix.Close(fd)
	err = s.copyBlocks(ctx, fd, list, reused)
	if now, _ := disk.Fstat(fd); now != old.stamp {
		return failure.ErrOutdated
	}
	return err
}

func (s *Stage) copyBlocks(ctx context.Context, from int, list checksum.List, blocks []checksum.BlockSum) error {
	for _, b := range blocks {
		if ctx.Err() != nil {
			return failure.Interrupted(ctx, "the disk does not answer")
		} else if err := disk.CopySparse(s.file.FD, from, b.Offset(), list.End(b)); err != nil {
			return failure.Disk("store it", err)
		}
		s.transfer.Progress.Mark()
	}
	return nil
}
