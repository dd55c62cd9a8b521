// Package failure makes the errors that a service reports to programs: an
// errno, a line that names the cause and what to do, and the cause itself.
package failure

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/request"
)

// Error is what a program is told. One without Text is a plain errno, for
// which the program prints nothing.
type Error struct {
	Errno syscall.Errno
	Text  string
	cause error
}

func (e *Error) Error() string {
	if e.Text == "" {
		return e.Errno.Error()
	}
	return e.Text
}

// Is makes the error match its errno.
func (e *Error) Is(target error) bool { return target == e.Errno }

func (e *Error) Unwrap() error { return e.cause }

// The answers that many calls share.
var (
	ErrAbsent  error = &Error{Errno: unix.ENOENT}
	ErrNotDir  error = &Error{Errno: unix.ENOTDIR}
	ErrStopped       = New(unix.ESHUTDOWN, "the service was stopped: start it again with `dyad start`")
)

// These never reach a program.
var (
	// ErrOutdated means that the catalog or the local file changed during a
	// step, so that the call must look at the name again.
	ErrOutdated = errors.New("the name has changed")
	// ErrChanging means that the file's owner is rewriting it.
	ErrChanging = errors.New("the file is being changed")
	// ErrGaveUp means that the program no longer waits for the answer.
	ErrGaveUp = errors.New("the program hung up")
)

// New formats the line as fmt.Errorf does, and keeps what %w names as its cause.
func New(errno syscall.Errno, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return &Error{errno, err.Error(), errors.Unwrap(err)}
}

// Plain passes on the errno that the program's own call would have given.
func Plain(err error) error {
	errno := unix.EIO
	errors.As(err, &errno)
	return &Error{Errno: errno}
}

// Disk explains an error of the local file system. doing completes "cannot".
func Disk(doing string, err error) error {
	errno, remedy := unix.EIO, "check the directory"
	errors.As(err, &errno)
	switch errno {
	case unix.ENOSPC, unix.EDQUOT:
		remedy = "free some room and try again"
	case unix.EACCES, unix.EPERM, unix.EROFS:
		remedy = "check its permissions, and those of its directory"
	case unix.EFBIG:
		remedy = "use a file system that takes a file of that size, or read it in ranges"
	case unix.EMFILE, unix.ENFILE:
		remedy = "start the service with a higher `ulimit -n`"
	}
	return New(errno, "cannot %s: %w: %s", doing, err, remedy)
}

// TimedOut is the error of a call that DYAD_TIMEOUT ended while stuck on something.
func TimedOut(timeout request.Timeout, stuckOn string) error {
	return New(unix.ETIMEDOUT, "%w: %s; see `dyad status`", timeout, stuckOn)
}

// Interrupted is the error of a call whose context has ended.
func Interrupted(ctx context.Context, stuckOn string) error {
	if timeout, ok := errors.AsType[request.Timeout](context.Cause(ctx)); ok {
		return TimedOut(timeout, stuckOn)
	}
	if errors.Is(context.Cause(ctx), ErrGaveUp) {
		return ErrGaveUp
	}
	return ErrStopped
}

// At turns any error into an Error whose line starts with path.
func At(path string, err error) *Error {
	known, ok := errors.AsType[*Error](err)
	if !ok {
		known = &Error{unix.EIO, err.Error(), err}
	}
	if known.Text == "" || path == "" {
		return known
	}
	return &Error{known.Errno, path + ": " + known.Text, known.cause}
}

// IsAbsent reports whether a system call found no such file.
func IsAbsent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

// IsShortage reports whether a call failed for want of something that may soon be free.
func IsShortage(err error) bool {
	for _, errno := range [...]syscall.Errno{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOSPC, unix.EDQUOT} {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}
