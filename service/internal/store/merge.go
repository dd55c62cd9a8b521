package store

// This file settles an edit whose entry the log has refused, because another
// node published the name first. What was appended goes after the newest
// version. Any other change is left unfinished.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/retry"
)

// errLater means that the edit cannot be settled just now.
var errLater = errors.New("not yet")

func (l Locked) startSettling(x *edit) {
	if !x.settling {
		x.settling = true
		l.Dir.Retain()
		l.Dir.store.Background.Go(func() {
			defer l.Dir.Release()
			l.Dir.store.settle(x)
		})
	}
}

func (s *Store) settle(x *edit) {
	ctx, end := request.New(s.Background.Context(), 0, 0)
	defer end()
	for backoff := retry.New(time.Millisecond, 100*time.Millisecond); ; {
		sp := x.file.Load().Dir.Space
		err := s.trySettling(ctx, x)
		if err == nil {
			// The log's word on the new entry comes with this.
			_ = sp.Commit(ctx, false)
		}
		l := x.lock()
		x.settling = l.edit() == x && x.refused
		over := !x.settling
		l.Unlock()
		if over || err != nil && !errors.Is(err, failure.ErrOutdated) && backoff.Pause(ctx) != nil || ctx.Err() != nil {
			return
		}
	}
}

func (s *Store) trySettling(ctx context.Context, x *edit) error {
	l := x.lock()
	f, r, sp, from := l.File, l.Record(), l.Dir.Space, x.Base
	newest, published := sp.Lookup(f.Name)
	// A name that no entry has removed is one that the catalog has lost.
	removed := sp.wasRemoved(f.Name, from.Version)
	unchanged := r.Size == from.Size && (r.Size == 0 || from.Summed && r.Sum == from.Sum)
	var err error
	switch {
	case l.edit() != x || !x.refused:
	case l.Draft() != nil:
		// The writers that have come since will propose all of it again, or leave it to this.
		if err = errLater; x.InPlace && !unchanged && newest.Version != from.Version {
			x.give(Refusal(unix.ESTALE, conflict(newest)))
		} else {
			x.give(nil)
		}
	case newest.Version == from.Version || !published && !removed:
		x.Base.Version, x.Proposed = newest.Version, 0
		err = l.addVersion(r)
	case unchanged:
		l.dropEdit(nil)
		l.overtake(r.Version, removed)
		sp.Wake(f.Name)
	case x.InPlace || r.Size < from.Size || published && newest.Kind != mirror.File:
		l.lose(unix.ESTALE, conflict(newest))
	default:
		verdict := x.verdict
		l.Unlock()
		return s.merge(ctx, x, f, r, from, newest, verdict)
	}
	l.Unlock()
	return err
}

func conflict(newest mirror.Entry) string {
	if newest.Version == 0 {
		return "another node removed or renamed it while it was being changed here"
	}
	return fmt.Sprintf("node %s changed it while it was being changed here", newest.Owner)
}

// Refusal is the error of a close whose change the catalog has refused.
func Refusal(errno unix.Errno, reason string) error {
	return failure.New(errno, "%s: it is not published, and its bytes stay on this node as unfinished: write it again", reason)
}

// lose keeps a file's bytes as unfinished, and fails the close.
func (l Locked) lose(errno unix.Errno, reason string) {
	l.putOrLog(withoutVersion(l.Record()))
	l.dropEdit(Refusal(errno, reason))
	l.Dir.store.Abandon(l, reason)
	l.Dir.Space.Wake(l.Name)
}

// merge proposes the newest version, which may be none, with what was appended here after it.
func (s *Store) merge(ctx context.Context, x *edit, f File, r ledger.Record, from base, newest mirror.Entry, verdict *Verdict) error {
	transfer, begun := f.BeginTransfer(newest.Version)
	if !begun {
		return errLater
	}
	defer transfer.End(nil)
	err := s.mergeInto(ctx, x, transfer, r, from, newest, verdict)
	if err == nil || ctx.Err() != nil || errors.Is(err, failure.ErrOutdated) || errors.Is(err, failure.ErrChanging) || errors.Is(err, errLater) {
		return err
	}
	l := x.lock()
	defer l.Unlock()
	if l.File != f || l.edit() != x || l.Draft() != nil || l.Record().Version != r.Version {
		return errLater
	}
	if errors.Is(err, unix.ESTALE) {
		l.lose(unix.ESTALE, conflict(newest))
	} else {
		l.lose(unix.EIO, fmt.Sprintf("%s, and the two changes cannot be joined (%v)", conflict(newest), err))
	}
	return nil
}

func (s *Store) mergeInto(ctx context.Context, x *edit, t *Transfer, r ledger.Record, from base, newest mirror.Entry, verdict *Verdict) error {
	fd, stamp, err := disk.OpenToRead(t.Path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	old := outdated{stamp: stamp}
	if from.Summed {
		// O_APPEND does not keep a program from truncating or mapping the file.
		if old.list, err = s.Reader(fd, &verdict.progress).List(ctx, from.Size); err != nil || !old.list.HasSum(from.Sum) {
			return errors.Join(err, unix.ESTALE)
		}
	}
	if newest.Version == 0 {
		newest.Mode = stamp.Permissions()
	}
	stage, err := t.Stage(ctx, newest)
	if err != nil {
		return err
	}
	defer stage.Close()
	var list checksum.List
	if newest.Version != 0 {
		file := s.Peers.Fetch(t.Dir.Space, newest, &verdict.progress)
		t.Relay(file)
		if list, err = file.Sums(ctx); err != nil {
			return err
		} else if err := stage.fill(ctx, file, list, old); err != nil {
			return err
		} else if newest.Flags&mirror.Summed == 0 {
			list = checksum.List{}
		}
	}
	merged := ledger.Record{State: ledger.Original}
	if merged.Sum, err = stage.extend(ctx, list, fd, from.Size, stamp.Size, &verdict.progress); err != nil {
		return err
	}
	if !s.NoChecksum {
		merged.Flags = ledger.Summed
	}

	l := t.Lock()
	defer l.Unlock()
	if now, _ := disk.Lstat(t.Path); l.edit() != x || l.Draft() != nil || l.Record().Version != r.Version || now != stamp || stage.lostItsDir() {
		return errLater
	} else if !r.Matches(now) {
		return unix.ESTALE
	}
	return l.proposeMerged(x, stage, merged, max(stamp.Mtime, newest.Mtime+1))
}

// extend adds a range of a file to the version that has arrived, with its list, and returns the checksum of the whole.
func (s *Stage) extend(ctx context.Context, list checksum.List, fd int, from, to int64, progress *request.Progress) (uint64, error) {
	buffer, size := make([]byte, min(to-from, checksum.Block)), s.Entry.Size
	for from < to {
		piece := buffer[:min(int64(len(buffer)), to-from)]
		if err := disk.ReadAt(fd, piece, from); err != nil {
			return 0, err
		} else if err := disk.WriteAt(s.file.FD, piece, size); err != nil {
			return 0, err
		}
		from, size = from+int64(len(piece)), size+int64(len(piece))
		progress.Mark()
	}
	list, err := s.transfer.Dir.store.Reader(s.file.FD, progress).Extend(ctx, list, size)
	if err != nil {
		return 0, err
	}
	return s.Complete(list)
}

func (l Locked) proposeMerged(x *edit, stage *Stage, r ledger.Record, mtime int64) error {
	defer stage.close()
	stage.transfer.stage = nil
	stamp, err := stage.file.Describe(stage.Entry.Mode, mtime)
	if err != nil {
		return err
	}
	r.SetStamp(stamp)
	r.Ctime, r.Version = 0, l.Dir.store.NewVersion(l.Dir.Space.Newest(l.Name))
	x.Merged, x.MergedAs = baseOfEntry(&stage.Entry), r.Version
	if err := l.keepEdit(x); err != nil {
		return err
	} else if err := stage.replace(l, r); err != nil {
		return err
	}
	x.Base, x.Proposed = x.Merged, 0
	return l.addVersion(r)
}
