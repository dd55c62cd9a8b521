package node

// The kernel asks a mount what a name is before it says what the program wants
// with it, and holds the directory's lock meanwhile. So Look does not wait unless it
// is told to. It says that a call would, and the mount waits where that is safe.

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// Look says what a name is, and moves no bytes. With local.Wait it waits as a stat
// would, and with local.TakesStream too, only until a file to stream is begun. With
// local.Read it waits as an open would, and may return a stream or a copy, which the caller closes.
func (c *Caller) Look(ctx context.Context, path string, flags local.Flags) (local.Outcome, local.Sight, *os.File, error) {
	t, err := c.mustManage(path)
	var epoch uint64
	var lease time.Duration
	if err == nil && !c.sharesStorage() && !t.Dir.SharedWithService() {
		epoch, lease, err = t.LeaseTree(ctx)
	}
	if err != nil {
		return 0, local.Sight{}, nil, err
	}
	outcome, sight, file, err := c.see(ctx, t, flags)
	sight.Epoch, sight.Lease = epoch, lease
	return outcome, sight, file, err
}

func (c *Caller) see(ctx context.Context, t target, flags local.Flags) (_ local.Outcome, _ local.Sight, _ *os.File, err error) {
	for err == nil {
		var f found
		var seen local.Seen
		if f, seen, err = c.lookAt(ctx, t, flags); err != nil || seen != local.SeenHere {
			return 0, local.Sight{Seen: seen}, nil, err
		}
		switch {
		case f.linked && f.entry.Name != t.Name:
			return local.Again, local.Sight{}, nil, nil
		case f.draft != nil && flags.Has(local.Read):
			outcome, file, err := c.startStream(ctx, &stream{file: t, draft: f.draft}, c.Runs)
			return outcome, local.Sight{Seen: local.SeenBegun}, file, err
		case f.draft != nil:
			return 0, local.Sight{Seen: local.SeenBegun}, nil, nil
		case f.absent:
			c.makeParents(t)
			return 0, local.Sight{Seen: local.SeenAbsent}, nil, nil
		case f.mayBeDir():
			if t.ShowActivity(); t.Name != "" && c.atOrigin(t.Name).IsDir() {
				seen = local.SeenOriginDir
			}
			return 0, local.Sight{Seen: seen, Version: t.Changes()}, nil, nil
		}
		sight := sightOf(&f)
		if !flags.Has(local.Read) || sight.Inode == 0 {
			return 0, sight, nil, nil
		}
		var file *os.File
		if file, err = lendCopy(t, &f); err == nil {
			c.readAhead(ctx, t, &f)
			return local.Lent, sight, file, nil
		} else if errors.Is(err, failure.ErrOutdated) {
			err = nil
		}
	}
	return 0, local.Sight{}, nil, err
}

// lookAt returns local.SeenHere, or the kind of wait that the name is in for.
func (c *Caller) lookAt(ctx context.Context, t target, flags local.Flags) (f found, seen local.Seen, err error) {
	opens, streams := t.waits(roleBoth, flags&^local.Wait), t.role >= roleBoth && c.streams(t.Name) && !flags.Has(local.NoWait)
	q := query{waits: t.waits(roleInput, flags&^local.Wait)}
	switch {
	case flags.Has(local.Read):
		q.need, q.waits, q.streams, q.insists = needVersion, opens, streams, streams
		f, err = c.resolve(ctx, t, q)
		return f, seen, err
	case flags.Has(local.Wait):
		q.streams = streams && flags.Has(local.TakesStream)
		f, err = c.resolve(ctx, t, q)
		return f, seen, err
	case q.waits:
		if f, err = c.attempt(ctx, t, q); !isBlocked(err) {
			return f, seen, err
		} else if streams && (t.BeingWritten() || len(c.space.Writers(t.Name)) > 0) {
			return f, local.SeenBegun, nil
		}
		return f, local.SeenAwaited, nil
	}
	if f, err = c.resolve(ctx, t, q); err != nil || !f.absent || !opens {
		return f, seen, err
	}
	if f, err = c.attempt(ctx, t, query{waits: true, refreshed: true}); isBlocked(err) {
		return f, local.SeenBegun, nil
	} else if err == nil && f.absent && streams && !c.space.Outcome(t.Name).Sealed {
		seen = local.SeenExpected
	}
	return f, seen, err
}

func isBlocked(err error) bool {
	_, is := errors.AsType[*blocked](err)
	return is
}

// sightOf tells a file that only a new version replaces from one that programs here may change.
func sightOf(f *found) local.Sight {
	e := &f.entry
	copied := f.published && f.Presence == store.Copied && !f.HasDraft && f.Record.State != ledger.Identical && f.Stamp.IsRegular()
	switch {
	case e.Kind == mirror.File && (f.remote || copied):
	case f.published && !f.HasDraft:
		return local.Sight{Version: f.version()}
	default:
		return local.Sight{}
	}
	sight := local.Sight{Seen: local.SeenVersion, Version: idOf(e), Size: e.Size, Mtime: e.Mtime, Mode: unix.S_IFREG | uint32(e.Mode)}
	if !f.remote {
		sight.Inode = f.Stamp.Inode
	}
	return sight
}

// lendCopy opens the local file of a published version.
func lendCopy(t target, f *found) (*os.File, error) {
	fd, _, _, err := openResolved(t, f)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), t.Path), nil
}

// openResolved opens a file that has been resolved, and returns its record if it is published.
func openResolved(t target, f *found) (fd int, stamp disk.Stamp, record ledger.Record, err error) {
	fd, stamp, err = disk.OpenToRead(t.Path)
	switch {
	case f.published && failure.IsAbsent(err):
		return -1, stamp, record, failure.ErrOutdated
	case failure.IsShortage(err):
		return -1, stamp, record, failure.Disk("read it", err)
	case err != nil:
		return -1, stamp, record, failure.Plain(err)
	case stamp.IsDir():
		err = failure.Plain(unix.EISDIR)
	case f.published:
		if record = t.Record(); !record.Matches(stamp) || record.Version != f.version() {
			err = failure.ErrOutdated
		}
	}
	if err != nil {
		unix.Close(fd)
	}
	return fd, stamp, record, err
}
