package disk

import (
	"errors"
	"sync/atomic"
	"time"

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
	var st unix.Stat_t
	stamp, err := stampOf(&st, unix.Fstat(fd, &st))
	if leaseErr == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	}
	now := time.Now()
	fs := fileSystemOf(fd, st.Dev, now)
	s := Sample{Stamp: stamp, Settled: stamp.settled(now, func() fileSystem { return fs })}
	switch {
	case leaseErr == nil && (fs == unknownFileSystem || fs == unix.OVERLAYFS_SUPER_MAGIC):
		s.Writers = NoDescriptor
	case leaseErr == nil:
		s.Writers = NoWriter
	case errors.Is(leaseErr, unix.EAGAIN) && fs != unknownFileSystem &&
		fs != unix.NFS_SUPER_MAGIC && fs != unix.SMB2_SUPER_MAGIC && fs != unix.CIFS_SUPER_MAGIC:
		s.Writers = SomeWriter
	}
	return s, err
}

// fileSystem is the type that statfs reports.
type fileSystem int64

const (
	unknownFileSystem fileSystem = 0
	// deviceMemory is short, since a new mount may get an old one's device number.
	deviceMemory = 100 * time.Millisecond
)

// isCommonLocal is true of those whose times and leases are the kernel's own, with no layer or server between.
func (fs fileSystem) isCommonLocal() bool {
	switch fs {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return true
	}
	return false
}

type knownDevice struct {
	device uint64
	fs     fileSystem
	seen   time.Time
}

// lastDevice saves a statfs for each file, which on a network file system is a
// call to its server.
var lastDevice atomic.Pointer[knownDevice]

func fileSystemOf(fd int, device uint64, now time.Time) fileSystem {
	if last := lastDevice.Load(); last != nil && last.device == device && now.Sub(last.seen) < deviceMemory {
		return last.fs
	}
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return unknownFileSystem
	}
	lastDevice.Store(&knownDevice{device, fileSystem(fs.Type), now})
	return fileSystem(fs.Type)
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
