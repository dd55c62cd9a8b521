package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"dyad/dtl"
)

const (
	// bufferSize keeps a piece in the core's cache from socket to file.
	bufferSize  = 256 << 10
	idlePerPeer = 16
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// errSilent marks a connection that failed before any of the reply.
type errSilent struct{ error }

func (e errSilent) Unwrap() error { return e.error }

func (t *transport) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	if len(request) > dtl.MaxRequest {
		return dtl.ErrTooLarge
	}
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
		case errors.Is(err, os.ErrDeadlineExceeded):
			// Its other connections have most likely been cut as well.
			t.forget(peer)
			return fmt.Errorf("%s made no progress for %v", peer, t.config.Patience())
		case !pooled || !errors.As(err, new(errSilent)):
			return err
		}
		// The peer closed a connection while it lay idle.
	}
}

func (t *transport) call(ctx context.Context, c *conn, peer string, request []byte, dst io.Writer) error {
	stop := func() bool { return true }
	if ctx.Done() != nil {
		stop = context.AfterFunc(ctx, func() { c.Close() })
	}
	err := t.exchange(c, request, dst)
	if stop() && err == nil {
		t.keep(peer, c)
	} else {
		t.drop(c)
	}
	return err
}

func (t *transport) exchange(c *conn, request []byte, dst io.Writer) error {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	patience := t.config.Patience()
	c.extend(patience)
	frame := append(le.AppendUint32(append(buffer[:0], tag...), uint32(len(request))), request...)
	if _, err := c.Write(frame); err != nil {
		return errSilent{err}
	}
	n, err := io.ReadAtLeast(c, buffer[:], headerSize)
	if err != nil {
		return errSilent{err}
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
		c.extend(patience)
		if n, err = c.Read(buffer[:]); err != nil {
			return fmt.Errorf("the reply broke off: %w", err)
		}
		piece = buffer[:n]
	}
}

func (t *transport) take(ctx context.Context, peer string) (c *conn, pooled bool, err error) {
	t.mu.Lock()
	idle, closed := t.idle[peer], t.closed
	if n := len(idle); n > 0 {
		c, t.idle[peer] = idle[n-1], idle[:n-1]
	}
	t.mu.Unlock()
	if closed {
		return nil, false, dtl.ErrClosed
	}
	if c != nil {
		return c, true, nil
	}
	// Only numeric addresses are announced, so none is ever looked up.
	if _, err := netip.ParseAddrPort(peer); err != nil {
		return nil, false, fmt.Errorf("%q is not a TCP address", peer)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	raw, err := t.dialer.DialContext(ctx, "tcp", peer)
	if err != nil {
		return nil, false, err
	}
	c, err = t.adopt(raw.(*net.TCPConn))
	return c, false, err
}

func (t *transport) keep(peer string, c *conn) {
	t.mu.Lock()
	kept := !t.closed && len(t.idle[peer]) < idlePerPeer
	if kept {
		t.idle[peer] = append(t.idle[peer], c)
	}
	t.mu.Unlock()
	if !kept {
		t.drop(c)
	}
}

func (t *transport) forget(peer string) {
	t.mu.Lock()
	idle := t.idle[peer]
	delete(t.idle, peer)
	t.mu.Unlock()
	for _, c := range idle {
		t.drop(c)
	}
}
