package node

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/retry"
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
	// Lend, if set, may be given a file that has the start of the range instead, and closes it. What is read is then kept.
	Lend func(*os.File, local.Loan)
}

// twinTime is how long a mount's read waits for a change that may turn out to be of the mode or time alone.
const twinTime = 500 * time.Millisecond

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
	// A version that is being read needs no word from its owner for what is here.
	if p := t.Partial(r.Version); p != nil && (r.Lend != nil || p.Covers(r.Offset, r.Length)) {
		if err := c.readRemote(ctx, t, c.sourceOf(p), p, r); !errors.Is(err, failure.ErrOutdated) && !errors.Is(err, failure.ErrChanging) {
			return err
		}
	}
	began, pauses := time.Now(), retry.New(time.Millisecond, 20*time.Millisecond)
	for q := (query{need: needSource, waits: t.waits(roleBoth, flags) && !pinned}); ; {
		err := c.readOnce(ctx, t, q, r)
		switch {
		case pinned && errors.Is(err, failure.ErrAbsent) && !q.refreshed:
			// The mirror may not have heard yet of a version that the program has.
			if err := c.space.Refresh(ctx); err != nil {
				return err
			}
			q.refreshed = true
		case r.Lend != nil && errors.Is(err, unix.EBUSY) && time.Since(began) < twinTime && pauses.Pause(ctx) == nil:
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
	e := f.entry
	if r.Version != 0 && !c.isVersion(&f, r.Version) {
		return failure.ErrAbsent
	} else if !f.remote {
		return c.readLocal(ctx, t, &f, r)
	}
	return c.await(ctx, t, q.waits, func() error {
		if now, _ := c.space.Lookup(t.Name); now.Version != e.Version {
			return failure.ErrOutdated
		}
		err := c.readMissing(ctx, t, f, r)
		if errors.Is(err, fetch.ErrLost) {
			return c.loadFromOrigin(ctx, t, e.Version)
		}
		return c.waitIfChanging(t, e, err)
	})
}

// isVersion reports whether what was found has a version's bytes.
func (c *Caller) isVersion(f *found, version uint64) bool {
	// A file of this node's own may be changed under its reader.
	twin := (f.remote || f.Presence == store.Copied) && c.space.HasBytesOf(&f.entry, version)
	return (f.published || f.remote) && (version == f.version() || version == idOf(&f.entry) || twin)
}

// readMissing is for a version of which there is no whole copy here. A mount's reads
// are kept, and so are those of the origin. Any other moves only its range.
func (c *Caller) readMissing(ctx context.Context, t target, f found, r Range) (err error) {
	e := f.entry
	var p *store.Partial
	if f.partial {
		p = t.Partial(idOf(&e))
	}
	switch {
	case r.Length == 0 || r.Offset >= e.Size || r.Lend == nil && e.Version != 0:
	case e.Size > checksum.Block:
		p, err = c.partialOf(ctx, t, e, r.Offset)
	case e.Version != 0 && !f.HasDraft:
		if err = c.fetchFile(ctx, t, e); err == nil {
			f.remote, f.fetched = false, true
			return c.readLocal(ctx, t, &f, r)
		} else if isOutOfRoom(err) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return c.readRemote(ctx, t, e, p, r)
}

func isOutOfRoom(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// readRemote reads by way of a partial copy, unless that is nil or cannot keep a block.
func (c *Caller) readRemote(ctx context.Context, t target, e mirror.Entry, p *store.Partial, r Range) error {
	// A file that is being appended to still starts with the version.
	c.fetch.Prefix = r.Lend != nil
	defer func() { c.fetch.Prefix = false }()
	if r.Lend != nil && p != nil && r.Offset < e.Size {
		if err := c.lendBlock(ctx, t, p, r); !errors.Is(err, store.ErrNotKept) {
			return err
		}
	}
	ranges := c.fetch.Ranges(e)
	return r.deliver(e.Size, func(piece []byte, offset int64) error {
		err := store.ErrNotKept
		if len(piece) == 0 && (e.Version == 0 || p != nil) {
			return nil
		} else if p != nil && e.Version == 0 {
			err = c.readPiece(ctx, p, piece, offset)
		} else if p != nil {
			err = p.ReadAt(piece, offset, true)
		}
		if !errors.Is(err, store.ErrNotKept) {
			return err
		} else if e.Version != 0 {
			began := time.Now()
			err = ranges.ReadAt(ctx, piece, offset)
			c.recordTransfer(e, e.Owner, int64(len(piece)), began, err)
		}
		if e.Version == 0 || errors.Is(err, fetch.ErrLost) && e.Size > checksum.Block {
			return c.readAtOrigin(e, piece, offset)
		}
		return err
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

func (c *Caller) readLocal(ctx context.Context, t target, f *found, r Range) error {
	fd, stamp, record, err := openResolved(t, f)
	if err != nil {
		return err
	} else if r.Lend != nil {
		c.readAhead(ctx, t, f)
		r.Lend(os.NewFile(uintptr(fd), t.Path), local.Loan{To: stamp.Size})
		return nil
	}
	defer unix.Close(fd)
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
