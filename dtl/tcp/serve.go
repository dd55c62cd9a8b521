package tcp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dyad/dtl"
)

const (
	maxConns = 16384
	// copyBelow is the size under which one write beats a write and a sendfile.
	copyBelow = 32 << 10
)

var errBadFrame = errors.New("not a request of this protocol version")

func (t *transport) accept() {
	for {
		raw, err := t.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		var c *conn
		if err == nil {
			c, err = t.adopt(raw)
		}
		if err != nil {
			t.config.Log.Warn().Err(err).Msg("refused a TCP connection")
			time.Sleep(10 * time.Millisecond)
			continue
		}
		t.running.Go(func() {
			defer t.drop(c)
			if err := t.serve(c); errors.Is(err, errBadFrame) {
				t.config.Log.Warn().Err(err).Stringer("from", c.RemoteAddr()).Msg("refused a TCP connection")
			}
		})
	}
}

func (t *transport) serve(c *conn) error {
	var reply dtl.Reply
	buffer := make([]byte, 512)
	// A caller that has yet to prove itself may not hold a connection for long.
	c.extend(t.config.Patience())
	for {
		var err error
		if buffer, err = t.readRequest(c, buffer[:cap(buffer)]); err != nil {
			return err
		}
		if err := t.config.Handler(t.ctx, buffer[headerSize:], &reply); err != nil {
			_, _ = c.Write(le.AppendUint64(nil, refusal))
			return err
		}
		sent, err := t.send(c, &reply)
		reply.Finish(sent)
		if err != nil {
			return err
		}
		if cap(reply.Head) > 4*copyBelow {
			reply.Head = nil
		}
		if !c.deadline.IsZero() {
			c.deadline = time.Time{}
			_ = c.SetDeadline(c.deadline)
		}
	}
}

// readRequest returns one frame, in buffer if it fits.
func (t *transport) readRequest(c *conn, buffer []byte) ([]byte, error) {
	n, err := io.ReadAtLeast(c, buffer, headerSize)
	if n == 0 {
		return nil, err
	}
	size := headerSize + int(le.Uint32(buffer[len(tag):]))
	if err != nil || string(buffer[:len(tag)]) != tag || size > headerSize+dtl.MaxRequest || n > size {
		return nil, errBadFrame
	}
	buffer = slices.Grow(buffer[:n], size-n)[:size]
	if n < size {
		c.extend(t.config.Patience())
		if _, err := io.ReadFull(c, buffer[n:]); err != nil {
			return nil, fmt.Errorf("%w: %w", errBadFrame, err)
		}
	}
	return buffer, nil
}

// send writes the reply and returns how much of it went out.
func (t *transport) send(c *conn, reply *dtl.Reply) (int64, error) {
	buffer := buffers.Get().(*[bufferSize]byte)
	size := reply.Size()
	copied := min(int64(len(reply.Head)), bufferSize-headerSize)
	if size < copyBelow {
		copied = size
	}
	le.PutUint64(buffer[:], uint64(size))
	first := buffer[:headerSize+copied]
	err := reply.Fill(first[headerSize:], 0)
	if err == nil {
		err = t.write(c, first, copied < size)
	}
	buffers.Put(buffer)
	if err != nil {
		return 0, err
	}
	if copied == size {
		return size, nil
	}
	if err := t.write(c, reply.Head[copied:], reply.Length > 0); err != nil {
		return copied, err
	}
	offset, end := reply.Offset, reply.Offset+reply.Length
	err = t.pump(c, reply.Length, func(socket int) (int, error) {
		return unix.Sendfile(socket, reply.FD, &offset, int(min(end-offset, 1<<30)))
	})
	return size - (end - offset), err
}

func (t *transport) write(c *conn, p []byte, more bool) error {
	flags := unix.MSG_NOSIGNAL
	if more {
		flags |= unix.MSG_MORE
	}
	return t.pump(c, int64(len(p)), func(socket int) (int, error) {
		n, err := unix.SendmsgN(socket, p, nil, nil, flags)
		if err == nil {
			p = p[n:]
		}
		return n, err
	})
}

// pump repeats step until it has moved total bytes. The deadline is set only
// when the socket is full, so that a small reply costs no timer.
func (t *transport) pump(c *conn, total int64, step func(socket int) (int, error)) error {
	if total == 0 {
		return nil
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(socket uintptr) bool {
		for total > 0 {
			n, stepErr := step(int(socket))
			switch {
			case errors.Is(stepErr, unix.EAGAIN):
				c.extend(t.config.Patience())
				return false
			case errors.Is(stepErr, unix.EINTR):
			case stepErr != nil:
				err = stepErr
				return true
			case n == 0:
				err = io.ErrUnexpectedEOF
				return true
			default:
				total -= int64(n)
			}
		}
		return true
	})
	return errors.Join(waitErr, err)
}
