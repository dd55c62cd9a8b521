package disk

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Stamp is what stat says of a file; a change to the file changes it. The
// zero Stamp is that of no file.
type Stamp struct {
	Inode uint64
	Size  int64
	Mtime int64
	Ctime int64
	Mode  uint32
}

func stampOf(st *unix.Stat_t, err error) (Stamp, error) {
	if err != nil {
		return Stamp{}, err
	}
	return Stamp{st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano(), st.Mode}, nil
}

// Lstat describes a path. It reads nothing, so links above it do no harm.
func Lstat(path string) (Stamp, error) {
	var st unix.Stat_t
	return stampOf(&st, unix.Lstat(path, &st))
}

// Stat describes a path outside the managed directories, following links.
func Stat(path string) (Stamp, error) {
	var st unix.Stat_t
	return stampOf(&st, unix.Stat(path, &st))
}

// Fstat describes an open file.
func Fstat(fd int) (Stamp, error) {
	var st unix.Stat_t
	return stampOf(&st, unix.Fstat(fd, &st))
}

// Exists reports whether there is a file of any kind.
func (s Stamp) Exists() bool { return s.Mode != 0 }

// IsRegular reports whether it is an ordinary file.
func (s Stamp) IsRegular() bool { return s.Mode&unix.S_IFMT == unix.S_IFREG }

// IsLink reports whether it is a symbolic link.
func (s Stamp) IsLink() bool { return s.Mode&unix.S_IFMT == unix.S_IFLNK }

// IsDir reports whether it is a directory.
func (s Stamp) IsDir() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// Permissions returns the bits that travel with a file.
func (s Stamp) Permissions() uint16 { return uint16(s.Mode & 0o777) }

// SameBytes ignores what a rename, link or chmod changes.
func (s Stamp) SameBytes(other Stamp) bool {
	return s.Exists() && s.Inode == other.Inode && s.Size == other.Size && s.Mtime == other.Mtime
}

// fineStamps says whether the kernel gives a change that follows a stat a
// time of its own, as Linux does since 6.13.
var fineStamps = sync.OnceValue(func() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 6 || major == 6 && minor >= 13
})

// Outlast returns once a change to the file could no longer leave s as it is,
// which on older kernels takes until the next clock tick.
func (s Stamp) Outlast() {
	for tries := 0; tries < 20 && !s.outlasted(); tries++ {
		time.Sleep(time.Millisecond)
	}
}

func (s Stamp) outlasted() bool {
	var now unix.Timespec
	return fineStamps() || unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil || now.Nano() > s.Ctime
}

// Vouches reports whether s describes an open file whose bytes cannot change
// and leave s as it is. They can while it has a writer: a write sets the times
// before it moves a byte, and a mapping sets them only at first.
func (s Stamp) Vouches(fd int) bool {
	now, quiet, known, _ := Quiet(fd)
	return quiet && known && now == s && s.outlasted()
}

// Quiet describes an open file, and reports whether nobody has it open or
// mapped for writing. Only then does the kernel grant a read lease. Where
// leases say nothing, as on network file systems, known is false. So it is on
// overlayfs, where a quiet file may still be mapped.
func Quiet(fd int) (stamp Stamp, quiet, known bool, err error) {
	_, leaseErr := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	stamp, err = Fstat(fd)
	var fs unix.Statfs_t
	if leaseErr == nil {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
		return stamp, true, unix.Fstatfs(fd, &fs) == nil && fs.Type != unix.OVERLAYFS_SUPER_MAGIC, err
	}
	known = errors.Is(leaseErr, unix.EAGAIN) && unix.Fstatfs(fd, &fs) == nil &&
		fs.Type != unix.NFS_SUPER_MAGIC && fs.Type != unix.SMB2_SUPER_MAGIC && fs.Type != unix.CIFS_SUPER_MAGIC
	return stamp, false, known, err
}

// HasWriter reports whether the file at path is known to be open for writing.
func HasWriter(path string) bool {
	fd, _, err := OpenToRead(path)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, quiet, known, _ := Quiet(fd)
	return known && !quiet
}
