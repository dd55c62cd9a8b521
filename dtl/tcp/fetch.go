package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"dyad/dtl"
	"dyad/internal/socket"
)

// bufferSize keeps a piece in the core's cache from socket to file.
const bufferSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// errNoReply marks a connection that failed before any of the reply.
type errNoReply struct{ error }

func (e errNoReply) Unwrap() error { return e.error }

func (t *transport) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	if len(request) > dtl.MaxRequest {
		return dtl.ErrTooLarge
	}
	if !t.enter() {
		return dtl.ErrClosed
	}
	defer t.running.Done()
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		c, pooled, err := t.take(ctx, peer)
		if err == nil {
			if err = t.call(ctx, c, peer, request, dst); err == nil {
				return nil
			}
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case t.ctx.Err() != nil:
			return dtl.ErrClosed
		case errors.Is(err, socket.ErrStalled):
			// Its other connections have most likely been cut as well.
			t.forget(peer)
			return fmt.Errorf("%s made %w for %v", peer, socket.ErrStalled, t.config.Patience())
		case !pooled || !errors.As(err, new(errNoReply)):
			return err
		}
		// The peer closed a connection while it lay idle.
	}
}

func (t *transport) call(ctx context.Context, c *socket.Conn, peer string, request []byte, dst io.Writer) error {
	err := t.exchange(ctx, c, request, dst)
	if err == nil {
		t.keep(peer, c)
		return nil
	}
	t.mu.Lock()
	if t.conns[c] != peer {
		err = dtl.ErrForgotten
	}
	t.mu.Unlock()
	t.drop(c)
	return err
}

func (t *transport) exchange(ctx context.Context, c *socket.Conn, request []byte, dst io.Writer) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	patience := t.config.Patience()
	frame := append(le.AppendUint32(append(buffer[:0], tag...), uint32(len(request))), request...)
	if err := c.Write(ctx, frame, false, patience); err != nil {
		return errNoReply{err}
	}
	n, err := c.Read(ctx, buffer[:], headerSize, patience)
	if err != nil {
		return errNoReply{err}
	}
	left, piece := le.Uint64(buffer[:]), buffer[headerSize:n]
	if left == refusal {
		return dtl.ErrRefused
	}
	for {
		if uint64(len(piece)) > left {
			return errors.New("the peer sent more than it announced")
		}
		if len(piece) > 0 {
			if _, err := dst.Write(piece); err != nil {
				return err
			}
		}
		if left -= uint64(len(piece)); left == 0 {
			return nil
		}
		if n, err = c.Read(ctx, buffer[:], 1, patience); cmp.Or(err, ctx.Err(), t.ctx.Err()) != nil {
			return fmt.Errorf("the reply broke off: %w", cmp.Or(err, context.Canceled))
		}
		piece = buffer[:n]
	}
}

// enter counts a call, so that Close waits for it.
func (t *transport) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running.Add(1)
	}
	return !t.closed
}
