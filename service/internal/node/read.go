package node

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

var rangeBuffers = sync.Pool{New: func() any { return new([peer.MaxRange]byte) }}

// Range is the part of a file that Read is asked for.
type Range struct {
	Offset, Length int64
	// Version, unless it is zero, must be the one that is read.
	Version uint64
	// Deliver is given each piece and its position in the result, which goes
	// back to zero if a new version replaces the one being read.
	Deliver func(position int64, piece []byte, last bool) error
}

// Read delivers a range of one version, and moves no more than that.
func (c *Caller) Read(ctx context.Context, path string, flags local.Flags, r Range) error {
	t, err := c.mustManage(path)
	if err != nil {
		return err
	}
	if r.Offset < 0 || r.Length < 0 {
		return failure.New(unix.EINVAL, "the offset and length must not be negative")
	}
	pinned := r.Version != 0
	for q := (query{need: needSource, waits: t.waits(roleBoth, flags) && !pinned}); ; {
		err := c.readOnce(ctx, t, q, r)
		switch {
		case pinned && errors.Is(err, failure.ErrAbsent) && !q.refreshed:
			// The mirror may not have heard yet of a version that the program has.
			if err := c.space.Refresh(ctx); err != nil {
				return err
			}
			q.refreshed = true
		case pinned && (errors.Is(err, failure.ErrAbsent) || errors.Is(err, unix.EBUSY)):
			return failure.New(unix.ESTALE, "the version that was being read has been replaced: open it again")
		case !errors.Is(err, failure.ErrOutdated):
			return err
		case ctx.Err() != nil:
			return failure.Interrupted(ctx, "it keeps changing")
		}
	}
}

func (c *Caller) readOnce(ctx context.Context, t target, q query, r Range) error {
	t, f, err := c.bring(ctx, t, q)
	if err != nil {
		return err
	}
	if r.Version != 0 && (!f.published || r.Version != f.version()) {
		return failure.ErrAbsent
	}
	if !f.remote {
		return readLocal(ctx, t, &f, r)
	}
	return c.await(ctx, t, q.waits, func() error {
		if now, _ := c.space.Lookup(t.Name); now.Version != f.entry.Version {
			return failure.ErrOutdated
		}
		ranges := c.fetch.Ranges(f.entry)
		err := r.deliver(f.entry.Size, func(p []byte, offset int64) error { return ranges.ReadAt(ctx, p, offset) })
		if errors.Is(err, fetch.ErrLost) {
			return c.loadFromOrigin(ctx, t, f.entry.Version)
		}
		return c.waitIfChanging(t, f.entry, err)
	})
}

// deliver passes on the part of the range that lies within size, piece by piece.
func (r Range) deliver(size int64, fill func(p []byte, offset int64) error) error {
	buffer := rangeBuffers.Get().(*[peer.MaxRange]byte)
	defer rangeBuffers.Put(buffer)
	length := max(0, min(r.Length, size-r.Offset))
	for position, last := int64(0), false; !last; {
		piece := buffer[:min(peer.MaxRange, length-position)]
		if err := fill(piece, min(r.Offset, size)+position); err != nil {
			return err
		}
		last = position+int64(len(piece)) == length
		if err := r.Deliver(position, piece, last); err != nil {
			return err
		}
		position += int64(len(piece))
	}
	return nil
}

func readLocal(ctx context.Context, t target, f *found, r Range) error {
	fd, stamp, err := disk.OpenToRead(t.Path)
	switch {
	case f.published && failure.IsAbsent(err):
		return failure.ErrOutdated
	case failure.IsShortage(err):
		return failure.Disk("read it", err)
	case err != nil:
		return failure.Plain(err)
	}
	defer unix.Close(fd)
	record := t.Record()
	if stamp.IsDir() {
		return failure.Plain(unix.EISDIR)
	} else if f.published && (!record.Matches(stamp) || record.Version != f.version()) {
		return failure.ErrOutdated
	}
	if !f.published {
		record = ledger.Record{}
	}
	return r.deliver(stamp.Size, func(p []byte, offset int64) error {
		err := t.ReadChecked(ctx, fd, record, p, offset)
		for ; errors.Is(err, store.ErrListing); err = t.ReadChecked(ctx, fd, record, p, offset) {
			request.Advance(ctx)
		}
		if now, _ := disk.Fstat(fd); !now.SameBytes(stamp) && (f.published || err != nil) {
			return failure.ErrOutdated
		} else if errors.Is(err, peer.ErrDamaged) {
			return failure.New(unix.EIO, "it was changed without DYAD, and fails its checksum: publish it again, or remove it if it is a copy")
		} else if err != nil && ctx.Err() != nil {
			return failure.Interrupted(ctx, "the disk does not answer")
		} else if err != nil {
			return failure.Disk("read it", err)
		}
		return nil
	})
}
