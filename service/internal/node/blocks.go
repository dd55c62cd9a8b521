package node

// This file reads large files through their partial copies: for a mount, and for
// any range of a file that only the origin has.

import (
	"context"
	"errors"
	"os"
	"time"

	"dyad/client/fetch"
	"dyad/internal/checksum"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

const (
	// aheadBlocks bounds how far a file is read ahead, and aheadWorkers how many of its blocks travel at once.
	aheadBlocks  = 32
	aheadWorkers = 4
)

// idOf is the number by which programs hold on to a version. A file of the origin's
// keeps it whichever node reads it there, and however often.
func idOf(e *mirror.Entry) uint64 {
	if e.Flags&mirror.FromOrigin == 0 {
		return e.Version
	}
	// No version has the highest bit.
	return checksum.BlockSum{Index: e.Size, Hash: uint64(e.Mtime)}.Share() | 1<<63
}

// partialOf returns the partial copy of a version that is about to be read at an offset, or nil if there can be none.
func (c *Caller) partialOf(ctx context.Context, t target, e mirror.Entry, offset int64) (*store.Partial, error) {
	if p := t.Partial(idOf(&e)); p != nil {
		return p, nil
	} else if transfer := t.Transfer(); transfer != nil && transfer.Version == e.Version {
		return nil, c.join(ctx, transfer, e.Version)
	}
	var list checksum.List
	if e.Flags&mirror.Summed != 0 {
		var err error
		if list, err = c.fetch.Ranges(e).Listed(ctx, offset); errors.Is(err, fetch.ErrLost) {
			list = checksum.List{}
		} else if err != nil {
			return nil, err
		}
	}
	return t.BeginPartial(e, idOf(&e), list), nil
}

// sourceOf returns the entry to fetch a partial copy's blocks by. A new mode or time makes another with the same bytes.
func (c *Caller) sourceOf(p *store.Partial) mirror.Entry {
	e, _ := c.space.Lookup(p.Name)
	if idOf(&e) == p.ID || store.SameBytes(&e, &p.Entry) {
		return e
	}
	return p.Entry
}

func (c *Caller) obtain(ctx context.Context, p *store.Partial, index int64, ahead bool) error {
	return p.Obtain(ctx, index, c.Capacity, func(buffer []byte) (err error) {
		e, offset, began := c.sourceOf(p), index*checksum.Block, time.Now()
		switch {
		case e.Version == 0:
		case p.List.Size > 0:
			err = c.fetch.Block(ctx, e, p.List.At(index), buffer)
		default:
			err = c.fetch.Ranges(e).ReadAt(ctx, buffer, offset)
		}
		if e.Version == 0 || errors.Is(err, fetch.ErrLost) {
			return c.originBlock(ctx, p, offset, buffer, ahead)
		}
		c.recordTransfer(e, e.Owner, int64(len(buffer)), began, err)
		return err
	})
}

// planAhead fetches the blocks after one that a program is about to read, if it reads in order.
func (c *Caller) planAhead(ctx context.Context, p *store.Partial, index int64) {
	if c.NoReadAhead {
		return
	}
	for range p.PlanAhead(index, min(aheadBlocks, c.room()/4/checksum.Block), aheadWorkers) {
		c.inAdvance(ctx, func(ctx context.Context, worker *Caller) {
			worker.fetch.Prefix = true
			for next, more := p.NextAhead(false); more; request.Advance(ctx) {
				next, more = p.NextAhead(worker.obtain(ctx, p, next, true) != nil)
			}
		})
	}
}

// readPiece fills buffer, and keeps the blocks that it touches.
func (c *Caller) readPiece(ctx context.Context, p *store.Partial, buffer []byte, offset int64) error {
	for len(buffer) > 0 {
		part := buffer[:min(int64(len(buffer)), checksum.Block-offset%checksum.Block)]
		if err := c.obtain(ctx, p, offset/checksum.Block, false); err != nil {
			return err
		} else if err := p.ReadAt(part, offset, true); err != nil {
			return err
		}
		buffer, offset = buffer[len(part):], offset+int64(len(part))
	}
	return nil
}

// lendBlock answers a mount with the descriptor of a partial copy that has the block at the range's start.
func (c *Caller) lendBlock(ctx context.Context, t target, p *store.Partial, r Range) error {
	index := r.Offset / checksum.Block
	c.planAhead(ctx, p, index)
	if err := c.obtain(ctx, p, index, false); err != nil {
		return err
	}
	fd, length, err := p.Lend(index)
	if err == nil {
		from, to := p.Span(index)
		r.Lend(os.NewFile(uintptr(fd), t.Path), local.Loan{From: from, To: to, Length: length})
	}
	if p.Entry.Size <= c.room() && p.BecameComplete() {
		// As an ordinary copy it outlasts the service, and serves the preload. No bytes move.
		c.inAdvance(ctx, func(ctx context.Context, worker *Caller) {
			if e, _ := c.space.Lookup(t.Name); e.Version == c.sourceOf(p).Version && !t.BeingWritten() {
				_ = worker.fetchFile(ctx, t, e)
			}
		})
	}
	return err
}
