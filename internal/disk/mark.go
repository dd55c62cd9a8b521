package disk

import (
	"golang.org/x/sys/unix"
)

// markOffset lies where no program locks a directory.
const markOffset = 1<<62 + 0xd7ad

// Mark shows other services on this machine that this one uses a directory,
// as happens when the ranks of a test instance are all given the same path.
type Mark struct{ fd int }

// NewMark marks a directory until Close.
func NewMark(dir string) (*Mark, error) {
	fd, err := Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: markOffset, Len: 1}); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return &Mark{fd}, nil
}

// Shared reports whether another service has marked the directory too.
func (m *Mark) Shared() bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: markOffset, Len: 1}
	return unix.FcntlFlock(uintptr(m.fd), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// Gone reports whether the directory has been removed.
func (m *Mark) Gone() bool {
	var st unix.Stat_t
	return unix.Fstat(m.fd, &st) != nil || st.Nlink == 0
}

// Close removes the mark.
func (m *Mark) Close() { unix.Close(m.fd) }
