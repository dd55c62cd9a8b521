package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Together these stay below the half second by which a call may overrun.
const (
	// grace lets the service's own ETIMEDOUT, which says more, arrive first.
	grace     = 50 * time.Millisecond
	helloTime = 350 * time.Millisecond
)

var errSilent = errors.New("the service does not answer")

// TimedOut is the error of a call that DYAD_TIMEOUT ended on the program's
// side. The cause completes "this node's service". The path may be empty.
func TimedOut(timeout time.Duration, path, cause string) error {
	text := fmt.Sprintf("gave up after %v (DYAD_TIMEOUT): this node's service %s", timeout, cause)
	if path != "" {
		text = path + ": " + text
	}
	return &Error{Errno: syscall.ETIMEDOUT, Text: text}
}

// deadline enforces DYAD_TIMEOUT where the service cannot: when it is frozen or
// gone. A working service ends a call that is stuck, but may be silent for
// longer while a transfer or a checksum makes progress. So once the timeout has
// passed, the call goes on only while the service answers a HELLO on a second
// connection. bindings/stub/deadline.c is the same in C.
type deadline struct {
	timeout time.Duration // 0 for none
	expiry  time.Time     // the timeout, from the last sign of progress or life
	check   time.Time     // when to ask next whether the service still runs
}

func (d *deadline) renew() {
	if d.timeout > 0 {
		d.expiry = time.Now().Add(d.timeout)
		d.check = d.expiry.Add(grace)
	}
}

func (d *deadline) passed() bool { return d.timeout > 0 && time.Since(d.expiry) >= grace }

// stream is a connection whose reads and writes keep to a deadline.
type stream struct {
	ctx      context.Context // of the call in progress
	conn     *net.UnixConn
	socket   string
	deadline *deadline
	// wantsFile keeps the next descriptor that the service sends, in file. The kernel drops any other.
	wantsFile bool
	file      *os.File
	// lingers has a read first block its thread for a moment.
	lingers bool
}

// lingerMilliseconds covers most answers.
const lingerMilliseconds = 5

// linger is for a process whose idle threads all block in another system call. Go's
// poller may then leave an answer unseen for 10 ms.
func (s *stream) linger() {
	if raw, err := s.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, lingerMilliseconds)
		})
	}
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.lingers {
		s.linger()
	}
	if s.deadline.timeout == 0 {
		return s.receive(p)
	}
	return s.withinDeadline(s.receive, p)
}

func (s *stream) receive(p []byte) (int, error) {
	if !s.wantsFile {
		return s.conn.Read(p)
	}
	control := make([]byte, unix.CmsgSpace(4))
	n, size, _, _, err := s.conn.ReadMsgUnix(p, control)
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) > 0 {
		// Go can interrupt a read only of a descriptor that does not block.
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 && unix.SetNonblock(fds[0], true) == nil {
			s.wantsFile, s.file = false, os.NewFile(uintptr(fds[0]), "stream")
		}
	}
	return max(n, 0), err
}

func (s *stream) Write(p []byte) (written int, err error) {
	if s.deadline.timeout == 0 {
		return s.conn.Write(p)
	}
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = s.withinDeadline(s.conn.Write, p[written:])
	}
	return written, err
}

// withinDeadline repeats move until it moves some bytes or fails.
func (s *stream) withinDeadline(move func([]byte) (int, error), p []byte) (int, error) {
	d := s.deadline
	for expired := false; ; {
		// Past its deadline a connection would not even look for bytes that are there.
		_ = s.conn.SetDeadline(time.Now().Add(max(time.Until(d.check), 10*time.Millisecond)))
		n, err := move(p)
		answerBy := time.Now().Add(helloTime)
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return n, err
		case n > 0:
			return n, nil
		case expired:
			return 0, errSilent
		case answersHello(s.ctx, s.socket, answerBy):
			// Asking again early lets a busy service miss a check or two.
			d.expiry, d.check = time.Now().Add(d.timeout), time.Now().Add(d.timeout/2+grace)
		default:
			expired, d.check = answerBy.After(d.expiry), answerBy
			if !expired {
				d.check = answerBy.Add(grace)
			}
		}
	}
}

// answersHello takes any answer as a sign that the service runs.
func answersHello(ctx context.Context, socket string, answerBy time.Time) bool {
	conn, err := DialSocket(socket)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = conn.SetDeadline(answerBy)
	hello := Request{Op: OpHello, A: Version}
	// A service that refuses may have answered and closed before this is sent.
	_, _ = conn.Write(hello.Append(nil))
	n, _ := conn.Read(make([]byte, 256))
	return n > 0
}
