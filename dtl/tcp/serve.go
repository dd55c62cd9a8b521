package tcp

import (
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"dyad/dtl"
	"dyad/internal/retry"
	"dyad/internal/socket"
)

const (
	maxConns = 16384
	// copyBelow is the size under which one write beats a write and a sendfile.
	copyBelow = 32 << 10
)

var smallBuffers = sync.Pool{New: func() any { return new([headerSize + copyBelow]byte) }}

var errBadFrame = errors.New("not a request of this protocol version")

// acceptPauses spaces out the attempts to accept while descriptors are short.
var acceptPauses = retry.New(5*time.Millisecond, 100*time.Millisecond)

func (t *transport) accept() {
	pauses := acceptPauses
	for {
		raw, err := t.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		var c *socket.Conn
		var from net.Addr
		if err == nil {
			from = raw.RemoteAddr()
			c, err = t.adopt(raw, "")
		}
		if err != nil {
			t.config.Log.Warn().Err(err).Msg("refused a TCP connection")
			_ = pauses.Pause(t.ctx)
			continue
		}
		pauses = acceptPauses
		t.running.Go(func() {
			defer t.drop(c)
			if err := t.serve(c); errors.Is(err, errBadFrame) {
				t.config.Log.Warn().Err(err).Stringer("from", from).Msg("refused a TCP connection")
			}
		})
	}
}

func (t *transport) serve(c *socket.Conn) error {
	var reply dtl.Reply
	buffer := make([]byte, 512)
	// A caller that has yet to prove itself may not hold a connection for long.
	for idle := t.config.Patience(); ; idle = 0 {
		var err error
		if buffer, err = t.readRequest(c, buffer[:cap(buffer)], idle); err != nil {
			return err
		}
		if err := t.config.Handler(t.ctx, buffer[headerSize:], &reply); err != nil {
			_ = c.Write(t.ctx, le.AppendUint64(nil, refusal), false, t.config.Patience())
			return err
		}
		sent, err := t.send(c, &reply)
		reply.Finish(sent)
		if err != nil {
			return err
		}
		if cap(reply.Head) > 2*bufferSize {
			reply.Head = nil
		}
	}
}

// readRequest returns one frame, in buffer if it fits.
func (t *transport) readRequest(c *socket.Conn, buffer []byte, idle time.Duration) ([]byte, error) {
	n, err := c.Read(t.ctx, buffer, 1, idle)
	if err != nil {
		return nil, err
	}
	fill := func(size int) error {
		buffer = slices.Grow(buffer[:n], max(0, size-n))
		more, err := c.Read(t.ctx, buffer[n:max(n, size)], size-n, t.config.Patience())
		n += more
		return err
	}
	if err := fill(headerSize); err != nil || string(buffer[:len(tag)]) != tag {
		return nil, errBadFrame
	}
	size := headerSize + int(le.Uint32(buffer[len(tag):headerSize]))
	if size > headerSize+dtl.MaxRequest || n > size || fill(size) != nil {
		return nil, errBadFrame
	}
	return buffer[:size], nil
}

// send writes the reply and returns how much of it went out.
func (t *transport) send(c *socket.Conn, reply *dtl.Reply) (int64, error) {
	size, patience := reply.Size(), t.config.Patience()
	copied := int64(len(reply.Head))
	if size < copyBelow {
		copied = size
	} else if copied >= copyBelow {
		copied = 0
	}
	buffer := smallBuffers.Get().(*[headerSize + copyBelow]byte)
	le.PutUint64(buffer[:], uint64(size))
	first := buffer[:headerSize+copied]
	err := reply.Fill(first[headerSize:], 0)
	if err == nil {
		err = c.Write(t.ctx, first, copied < size, patience)
	}
	smallBuffers.Put(buffer)
	if err != nil {
		return 0, err
	} else if copied == size {
		return size, nil
	}
	if err := c.Write(t.ctx, reply.Head[copied:], reply.Length > 0, patience); err != nil {
		return copied, err
	}
	sent, err := c.SendFile(t.ctx, reply.FD, reply.Offset, reply.Length, patience)
	return int64(len(reply.Head)) + sent, err
}
