package embedded

import (
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// lastErrno is the highest error number of Linux.
const lastErrno = unix.EHWPOISON

// holderError is a failure of the holder, which travels as text.
type holderError struct {
	text  string
	errno error // nil if the text names none
}

func (e holderError) Error() string { return "the catalog's holder failed: " + e.text }
func (e holderError) Unwrap() error { return e.errno }

// parseFailure recovers the errno from the end of the text. Go words each one
// alike on every machine and in every locale.
func parseFailure(text []byte) error {
	e := holderError{text: string(text)}
	for errno := syscall.Errno(1); errno <= lastErrno; errno++ {
		if strings.HasSuffix(e.text, ": "+errno.Error()) {
			e.errno = errno
		}
	}
	return e
}
