package disk

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Stage is a file that is being filled and is not yet under its name. Where
// the file system allows, it has no name at all, so that nothing is left of
// it after a crash.
type Stage struct {
	FD    int
	dir   int
	base  string
	temp  string
	named bool
}

// ErrNeedsName means that the file system has no anonymous files.
var ErrNeedsName = errors.New("the file system has no anonymous files")

// NewStage prepares to put a file at path. temp is the name that it takes in
// the same directory whenever it needs one. The caller then calls Create or
// Reopen, or sets FD to an anonymous file.
func NewStage(path, temp string) (*Stage, error) {
	dir, err := OpenDir(filepath.Dir(path), false)
	if err != nil {
		return nil, err
	}
	return &Stage{FD: -1, dir: dir, base: filepath.Base(path), temp: temp}, nil
}

// Create makes the file without a name, or returns ErrNeedsName.
func (s *Stage) Create(permissions uint16) (err error) {
	s.FD, err = unix.Openat(s.dir, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, uint32(permissions)|0o600)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EISDIR) {
		return ErrNeedsName
	}
	return err
}

// Reopen opens the file under its temporary name, keeping what is in it.
func (s *Stage) Reopen() (err error) {
	s.FD, err = unix.Openat(s.dir, s.temp, unix.O_CREAT|unix.O_RDWR|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	s.named = err == nil
	return err
}

// IsIn reports whether the directory that the file is to go to is still at path.
func (s *Stage) IsIn(path string) bool {
	opened, _ := Fstat(s.dir)
	there, _ := Lstat(path)
	return there.IsDir() && opened.Inode == there.Inode
}

// Named reports whether the file has its temporary name.
func (s *Stage) Named() bool { return s.named }

// Name gives the file its temporary name.
func (s *Stage) Name() error {
	if s.named {
		return nil
	}
	_ = unix.Unlinkat(s.dir, s.temp, 0)
	err := s.link(s.temp)
	s.named = err == nil
	return err
}

func (s *Stage) link(base string) error {
	err := unix.Linkat(s.FD, "", s.dir, base, unix.AT_EMPTY_PATH)
	// Before Linux 6.10 that form needs a privilege.
	if errors.Is(err, unix.ENOENT) {
		err = unix.Linkat(unix.AT_FDCWD, PathOf(s.FD), s.dir, base, unix.AT_SYMLINK_FOLLOW)
	}
	return err
}

// Describe gives the file its mode and time, and returns its Stamp.
func (s *Stage) Describe(permissions uint16, mtime int64) (Stamp, error) {
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(mtime)}
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(s.FD), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return Stamp{}, fmt.Errorf("setting its time: %w", errno)
	}
	stamp, err := Fstat(s.FD)
	if err == nil && stamp.Permissions() != permissions {
		stamp.Mode = unix.S_IFREG | uint32(permissions)
		err = unix.Fchmod(s.FD, uint32(permissions))
	}
	return stamp, err
}

// Place puts the file under its name, or fails with EEXIST.
func (s *Stage) Place() error {
	if !s.named {
		return s.link(s.base)
	}
	err := unix.Renameat2(s.dir, s.temp, s.dir, s.base, unix.RENAME_NOREPLACE)
	// Network file systems lack the flag.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) {
		return s.Replace()
	}
	s.named = err != nil
	return err
}

// Replace puts a file that is Named under its name, over whatever is there.
func (s *Stage) Replace() error {
	err := unix.Renameat(s.dir, s.temp, s.dir, s.base)
	s.named = err != nil
	return err
}

// TakeOver makes the file at the Stage's path, which must be as it was seen, the one
// that is being filled, under the temporary name. It returns the descriptor of the
// one that was. It does nothing if the file has another name, or anything has it open
// or mapped. An open that has already found it waits until Admit or Close.
func (s *Stage) TakeOver(seen Stamp) (previous int, ok bool) {
	fd, err := unix.Openat(s.dir, s.base, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, false
	}
	var st unix.Stat_t
	stamp, _ := stampOf(&st, unix.Fstat(fd, &st))
	if ok = stamp == seen && st.Nlink == 1 && fileSystemOf(fd, st.Dev, time.Now()).isCommonLocal(); ok {
		// The kernel grants a write lease only on a file that has no other user.
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
		ok = err == nil && unix.Renameat(s.dir, s.base, s.dir, s.temp) == nil
	}
	if !ok {
		unix.Close(fd)
		return -1, false
	}
	previous, s.FD, s.named = s.FD, fd, true
	return previous, true
}

// Admit ends the wait that TakeOver imposes.
func (s *Stage) Admit() { _, _ = unix.FcntlInt(uintptr(s.FD), unix.F_SETLEASE, unix.F_UNLCK) }

// Detach closes the Stage but for its descriptor, which it returns.
func (s *Stage) Detach() int {
	fd := s.FD
	s.FD = -1
	s.Close()
	return fd
}

// Leave is Detach for a file that is to stay under its temporary name.
func (s *Stage) Leave() int {
	s.named = false
	return s.Detach()
}

// Close drops the file, unless it has been placed. Closing twice is harmless.
func (s *Stage) Close() {
	if s.named {
		_ = unix.Unlinkat(s.dir, s.temp, 0)
	}
	for _, fd := range [...]int{s.FD, s.dir} {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
	s.FD, s.dir, s.named = -1, -1, false
}
