package socket

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// spinTime covers the gap between the calls of a program that handles
	// small files in a loop. Waking a sleeping core costs about as much.
	spinTime = 100 * time.Microsecond
	maxRest  = 64
)

// spinner polls a socket for a moment, yielding the core, for as long as
// that has lately paid off.
type spinner struct {
	// rest is the number of reads to leave out after the next miss, and
	// resting how many of the last are left.
	rest, resting int
}

// readLocal reads from a Unix socket. It sleeps in poll, since a thread that
// sleeps in recv is also woken whenever the other end reads.
func (c *Conn) readLocal(p []byte) (int, error) {
	if n, ok := c.spinner.read(c.fd, p); ok {
		return n, nil
	}
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLIN}}, int(linger.Milliseconds())); err == nil && n == 0 {
		return 0, unix.EAGAIN
	}
	return c.transfer(unix.SYS_RECVFROM, p, unix.MSG_DONTWAIT)
}

func (s *spinner) read(fd int, p []byte) (int, bool) {
	if s.resting > 0 {
		s.resting--
		return 0, false
	}
	for began := time.Now(); time.Since(began) < spinTime; {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
		if errno == 0 {
			s.rest /= 2
			return int(n), true
		} else if !errors.Is(errno, unix.EAGAIN) {
			break
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	s.resting, s.rest = s.rest, min(2*s.rest+1, maxRest)
	return 0, false
}
