// Package socket is a stream connection tuned for quick exchanges.
//
// A round trip through Go's network poller wakes three threads where one
// would do, which doubles the time of a small fetch. So a read here first
// blocks its own thread for a few milliseconds, as a C program's would. Only
// a connection that stays quiet is parked, and then holds no thread.
package socket

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// linger is how long a call blocks its thread.
const linger = 5 * time.Millisecond

// blocked counts the threads of this process that linger. Each keeps one of
// the runtime's processors, so half of those are the limit.
var blocked, maxBlocked atomic.Int32

// ErrStalled means that the other end made no progress in time.
var ErrStalled = errors.New("no progress")

// Conn is used by one goroutine at a time; Interrupt may come from any.
type Conn struct {
	fd      int
	poller  *Poller
	polled  bool
	local   bool
	spinner spinner
	ready   chan struct{}

	closing sync.Mutex
	closed  bool
}

// Adopt takes a connection out of Go's poller, and closes the original.
func (p *Poller) Adopt(conn interface {
	syscall.Conn
	io.Closer
}) (*Conn, error) {
	defer conn.Close()
	maxBlocked.Store(int32(runtime.GOMAXPROCS(0) / 2))
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	fd := -1
	if controlErr := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); controlErr != nil || err != nil {
		return nil, errors.Join(controlErr, err)
	}
	timeout := unix.NsecToTimeval(linger.Nanoseconds())
	if err := errors.Join(unix.SetNonblock(fd, false),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout)); err != nil {
		unix.Close(fd)
		return nil, err
	}
	_, local := conn.(*net.UnixConn)
	return &Conn{local: local, fd: fd, poller: p, ready: make(chan struct{}, 1)}, nil
}

// Interrupt makes calls on the connection fail.
func (c *Conn) Interrupt() {
	c.closing.Lock()
	defer c.closing.Unlock()
	if !c.closed {
		_ = unix.Shutdown(c.fd, unix.SHUT_RDWR)
	}
}

// Close releases the connection. Closing twice is harmless.
func (c *Conn) Close() {
	c.closing.Lock()
	defer c.closing.Unlock()
	if !c.closed {
		c.closed = true
		c.poller.forget(c)
		unix.Close(c.fd)
	}
}

// transfer is recv or send.
func (c *Conn) transfer(call uintptr, p []byte, flags int) (int, error) {
	n, _, errno := unix.Syscall6(call, uintptr(c.fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), uintptr(flags), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// retry repeats step until the socket lets it move something. mayBlock tells
// step whether it may linger. A patience of zero has no end.
func (c *Conn) retry(ctx context.Context, events uint32, patience time.Duration, step func(mayBlock bool) (int, error)) (int, error) {
	var deadline time.Time
	for {
		n, err := step(blocked.Add(1) <= maxBlocked.Load() && deadline.IsZero())
		blocked.Add(-1)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if !errors.Is(err, unix.EAGAIN) {
			return n, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
		}
		var timeout <-chan time.Time
		if patience > 0 {
			if !time.Now().Before(deadline) {
				return 0, ErrStalled
			}
			timeout = time.After(time.Until(deadline))
		}
		if err := c.poller.arm(c, events); err != nil {
			return 0, os.NewSyscallError("epoll_ctl", err)
		}
		select {
		case <-c.ready:
		case <-timeout:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func waitFlag(mayBlock bool) int {
	if mayBlock {
		return 0
	}
	return unix.MSG_DONTWAIT
}

// Read reads at least least bytes into p, or fails.
func (c *Conn) Read(ctx context.Context, p []byte, least int, patience time.Duration) (filled int, err error) {
	for filled < least {
		n, err := c.retry(ctx, unix.EPOLLIN, patience, func(mayBlock bool) (int, error) {
			if mayBlock && c.local {
				return c.readLocal(p[filled:])
			}
			return c.transfer(unix.SYS_RECVFROM, p[filled:], waitFlag(mayBlock))
		})
		if err != nil {
			return filled, err
		} else if n == 0 {
			return filled, io.ErrUnexpectedEOF
		}
		filled += n
	}
	return filled, nil
}

// Write writes all of p. more says that further bytes follow at once.
func (c *Conn) Write(ctx context.Context, p []byte, more bool, patience time.Duration) error {
	flags := unix.MSG_NOSIGNAL
	if more {
		flags |= unix.MSG_MORE
	}
	for len(p) > 0 {
		n, err := c.retry(ctx, unix.EPOLLOUT, patience, func(mayBlock bool) (int, error) {
			return c.transfer(unix.SYS_SENDTO, p, flags|waitFlag(mayBlock))
		})
		if err != nil {
			return err
		}
		p = p[n:]
	}
	return nil
}

// WriteParts writes several slices, waking the reader once if it can.
func (c *Conn) WriteParts(ctx context.Context, parts ...[]byte) error {
	sent, err := c.retry(ctx, unix.EPOLLOUT, 0, func(mayBlock bool) (int, error) {
		return unix.SendmsgBuffers(c.fd, parts, nil, nil, unix.MSG_NOSIGNAL|waitFlag(mayBlock))
	})
	for _, part := range parts {
		if err == nil {
			err = c.Write(ctx, part[min(sent, len(part)):], false, 0)
		}
		sent = max(0, sent-len(part))
	}
	return err
}

// WriteWithFile writes a short message that passes a descriptor along.
func (c *Conn) WriteWithFile(ctx context.Context, p []byte, fd int) error {
	_, err := c.retry(ctx, unix.EPOLLOUT, 0, func(bool) (int, error) {
		return unix.SendmsgN(c.fd, p, unix.UnixRights(fd), nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	})
	return err
}

// SendFile sends part of a file, and returns how much of it went out.
func (c *Conn) SendFile(ctx context.Context, fd int, offset, length int64, patience time.Duration) (int64, error) {
	for at, end := offset, offset+length; at < end; {
		// sendfile has no flag to keep it from lingering.
		n, err := c.retry(ctx, unix.EPOLLOUT, patience, func(bool) (int, error) {
			return unix.Sendfile(c.fd, fd, &at, int(min(end-at, 1<<30)))
		})
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return at - offset, err
		}
	}
	return length, nil
}

// Watch returns a channel that receives once the other end may have spoken or
// hung up, which Silent then tells for sure.
func (c *Conn) Watch() <-chan struct{} {
	_ = c.poller.arm(c, unix.EPOLLIN)
	return c.ready
}

// Silent reports whether the other end is there and has sent nothing.
func (c *Conn) Silent() bool {
	var probe [1]byte
	_, err := c.transfer(unix.SYS_RECVFROM, probe[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return errors.Is(err, unix.EAGAIN)
}
