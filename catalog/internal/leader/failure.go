package leader

import (
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// lastErrno is the highest error number of Linux.
const lastErrno = unix.EHWPOISON

// leaderError is a failure of the leader, which travels as text.
type leaderError struct {
	text  string
	errno error // nil if the text names none
}

func (e leaderError) Error() string { return "the catalog's leader failed: " + e.text }
func (e leaderError) Unwrap() error { return e.errno }

// parseFailure recovers the errno from the end of the text. Go words each one
// alike on every machine and in every locale.
func parseFailure(text string) error {
	e := leaderError{text: text}
	for errno := syscall.Errno(1); errno <= lastErrno; errno++ {
		if strings.HasSuffix(e.text, ": "+errno.Error()) {
			e.errno = errno
		}
	}
	return e
}
