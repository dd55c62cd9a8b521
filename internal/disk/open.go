// Package disk touches files in managed directories without ever following a
// symbolic link, so that nothing a peer or a program does to those
// directories can make the service read or write outside them. Paths are
// absolute and clean.
package disk

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Open opens a path on which no component may be a link.
func Open(path string, flags int) (int, error) {
	flags |= unix.O_CLOEXEC | unix.O_NOFOLLOW
	for {
		fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_NO_SYMLINKS})
		// Kernels before 5.6 lack the call, and some containers forbid it.
		if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
			return openStepwise(path, flags)
		}
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func openStepwise(path string, flags int) (int, error) {
	const stepFlags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir, err := unix.Open("/", stepFlags, 0)
	for rest, more := path[1:], true; more && err == nil; {
		var part string
		parent, how := dir, stepFlags
		if part, rest, more = strings.Cut(rest, "/"); !more {
			how = flags
		}
		dir, err = unix.Openat(parent, "./"+part, how, 0)
		unix.Close(parent)
	}
	return dir, err
}

// ReadOnly are the flags that open a file to read, and do not block on a FIFO.
const ReadOnly = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

// OpenToRead opens a file with ReadOnly, and describes it.
func OpenToRead(path string) (int, Stamp, error) {
	fd, err := Open(path, ReadOnly)
	if err != nil {
		return -1, Stamp{}, err
	}
	stamp, err := Fstat(fd)
	if err != nil {
		unix.Close(fd)
		return -1, Stamp{}, err
	}
	return fd, stamp, nil
}

// ReopenToRead returns a read-only descriptor of an open file, named or not.
func ReopenToRead(fd int) (int, error) {
	return unix.Open(PathOf(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// OpenDir opens a directory as the base of other calls, making it if asked.
func OpenDir(path string, create bool) (int, error) {
	fd, err := Open(path, unix.O_PATH|unix.O_DIRECTORY)
	if !create || !errors.Is(err, unix.ENOENT) {
		return fd, err
	}
	err = inParent(path, true, func(parent int, base string) error { return unix.Mkdirat(parent, base, 0o777) })
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return Open(path, unix.O_PATH|unix.O_DIRECTORY)
}

func inParent(path string, create bool, do func(parent int, base string) error) error {
	parent, err := OpenDir(filepath.Dir(path), create)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	return do(parent, filepath.Base(path))
}

// MakeDir makes a directory and those above it.
func MakeDir(path string) error {
	fd, err := OpenDir(path, true)
	if err == nil {
		unix.Close(fd)
	}
	return err
}

// Remove unlinks a file or link.
func Remove(path string) error {
	return inParent(path, false, func(parent int, base string) error { return unix.Unlinkat(parent, base, 0) })
}

// RemoveDir removes a directory if it is empty.
func RemoveDir(path string) error {
	return inParent(path, false, func(parent int, base string) error { return unix.Unlinkat(parent, base, unix.AT_REMOVEDIR) })
}

// MakeOneDir makes a directory in one that exists.
func MakeOneDir(path string) error {
	return inParent(path, false, func(parent int, base string) error { return unix.Mkdirat(parent, base, 0o777) })
}

// Rename moves a file or a directory.
func Rename(from, to string) error { return betweenParents(from, to, unix.Renameat) }

// Link gives a file another name.
func Link(from, to string) error {
	return betweenParents(from, to, func(fromDir int, from string, toDir int, to string) error {
		return unix.Linkat(fromDir, from, toDir, to, 0)
	})
}

func betweenParents(from, to string, do func(fromDir int, from string, toDir int, to string) error) error {
	return inParent(from, false, func(fromDir int, from string) error {
		return inParent(to, false, func(toDir int, to string) error { return do(fromDir, from, toDir, to) })
	})
}

// Chmod sets the permission bits of anything but a link. A directory keeps its other bits.
func Chmod(path string, permissions uint16) error {
	fd, err := Open(path, unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	stamp, err := Fstat(fd)
	if err != nil || stamp.IsLink() {
		return cmp.Or(err, error(unix.ELOOP))
	}
	mode := uint32(permissions)
	if stamp.IsDir() {
		mode |= stamp.Mode & 0o7000
	}
	// Only through /proc can a file that may not be read be changed by its descriptor.
	return unix.Chmod(PathOf(fd), mode)
}

// SetMtime sets the time of a file's last change.
func SetMtime(path string, mtime int64) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	return inParent(path, false, func(parent int, base string) error {
		return unix.UtimesNanoAt(parent, base, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// CreateEmpty makes a file that is not there.
func CreateEmpty(path string) error {
	return inParent(path, false, func(parent int, base string) error { return unix.Mknodat(parent, base, unix.S_IFREG|0o600, 0) })
}

// ReadDir lists a directory.
func ReadDir(path string) ([]os.DirEntry, error) {
	fd, err := Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	return dir.ReadDir(-1)
}

// Symlink makes a link, and the directories above it.
func Symlink(target, path string) error {
	return inParent(path, true, func(parent int, base string) error { return unix.Symlinkat(target, parent, base) })
}

// Readlink returns a link's target.
func Readlink(path string) (target string, err error) {
	err = inParent(path, false, func(parent int, base string) error {
		buffer := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(parent, base, buffer)
		target = string(buffer[:max(n, 0)])
		return err
	})
	return target, err
}

// WriteAt writes all of p.
func WriteAt(fd int, p []byte, offset int64) error { return moveAll(unix.Pwrite, fd, p, offset) }

// ReadAt fills all of p.
func ReadAt(fd int, p []byte, offset int64) error { return moveAll(unix.Pread, fd, p, offset) }

func moveAll(move func(int, []byte, int64) (int, error), fd int, p []byte, offset int64) error {
	for len(p) > 0 {
		n, err := move(fd, p, offset)
		switch {
		case err == nil && n == 0:
			return io.ErrUnexpectedEOF
		case err == nil:
			p, offset = p[n:], offset+int64(n)
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}

// MakeSticky sets a directory's sticky bit.
func MakeSticky(path string) error {
	fd, stamp, err := OpenToRead(path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fchmod(fd, stamp.Mode&0o7777|unix.S_ISVTX)
}

// PathOf names an open file, even one that has no name.
func PathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
