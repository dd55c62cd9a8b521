package disk

import "golang.org/x/sys/unix"

// Stamp is what stat says of a file; a change to the file changes it, once
// it has settled (see times.go). The zero Stamp is that of no file.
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

// HasOtherNames reports whether the file at path has hard links.
func HasOtherNames(path string) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Nlink > 1
}
