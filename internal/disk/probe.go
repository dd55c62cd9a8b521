package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Writers is what the kernel says of who has a file open or mapped for writing.
type Writers uint8

// The answers.
const (
	// WritersUnknown is the answer of a network file system.
	WritersUnknown Writers = iota
	NoWriter
	// NoDescriptor is the most that overlayfs tells: the file may still be mapped.
	NoDescriptor
	SomeWriter
)

// Sample describes an open file at one moment.
type Sample struct {
	Stamp
	Writers Writers
	// Settled says that any later change will show in the Stamp.
	Settled bool
}

// Stable reports whether the bytes cannot change and leave the Stamp as it is.
// They can while there is a writer: a write sets the times before it moves a
// byte, and a mapping sets them only at first.
func (s Sample) Stable() bool { return s.Writers == NoWriter && s.Settled }

// Probe samples an open file. The kernel grants a read lease only on a file
// that has no writer.
func Probe(fd int) (Sample, error) {
	_, leaseErr := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	stamp, err := Fstat(fd)
	if leaseErr == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	var fs unix.Statfs_t
	fsErr := unix.Fstatfs(fd, &fs)
	s := Sample{Stamp: stamp, Settled: stamp.settled(func(into *unix.Statfs_t) error { *into = fs; return fsErr })}
	switch {
	case leaseErr == nil && (fsErr != nil || fs.Type == unix.OVERLAYFS_SUPER_MAGIC):
		s.Writers = NoDescriptor
	case leaseErr == nil:
		s.Writers = NoWriter
	case errors.Is(leaseErr, unix.EAGAIN) && fsErr == nil &&
		fs.Type != unix.NFS_SUPER_MAGIC && fs.Type != unix.SMB2_SUPER_MAGIC && fs.Type != unix.CIFS_SUPER_MAGIC:
		s.Writers = SomeWriter
	}
	return s, err
}

// HasWriter reports whether the file at path is known to be open for writing.
func HasWriter(path string) bool {
	fd, _, err := OpenToRead(path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	sample, _ := Probe(fd)
	return sample.Writers == SomeWriter
}
