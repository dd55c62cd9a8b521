package proc

// The kernel tells a FUSE file system of every close, but not whether it is the
// last of a file that has been inherited or duplicated. This file finds out from /proc.

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Within wrapTime the kernel cannot have used every process ID. If it has used
	// fewer than fewIDs, trying each is quicker than listing /proc.
	wrapTime = 100 * time.Millisecond
	fewIDs   = 256
)

// File is an inode.
type File struct {
	Major, Minor uint32
	Inode        uint64
	// Mappable says that it has been opened so that a shared mapping could write it.
	Mappable bool
}

// IsHeldBy reports whether a process can write the file through a descriptor or a
// mapping. The error is for one that may not be looked at.
func (f File) IsHeldBy(id int) (bool, error) {
	dir, err := os.Open(procPath(id, "fd"))
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return false, nil
	} else if err != nil {
		return false, unlessEnded(id, err)
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		var target unix.Statx_t
		var link unix.Stat_t
		// This form asks no file system, and so cannot hang on one.
		err := unix.Statx(int(dir.Fd()), name, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &target)
		if err == nil && target.Ino == f.Inode && target.Dev_major == f.Major && target.Dev_minor == f.Minor &&
			unix.Fstatat(int(dir.Fd()), name, &link, unix.AT_SYMLINK_NOFOLLOW) == nil && link.Mode&unix.S_IWUSR != 0 {
			return true, nil
		}
	}
	if !f.Mappable {
		return false, nil
	}
	maps, _ := os.ReadFile(procPath(id, "maps"))
	named := fmt.Appendf(nil, " %02x:%02x %d ", f.Major, f.Minor, f.Inode)
	for line := range bytes.Lines(maps) {
		if start, _, found := bytes.Cut(line, named); found && (bytes.Contains(start, []byte("w-s")) || bytes.Contains(start, []byte("wxs"))) {
			return true, nil
		}
	}
	return false, nil
}

// unlessEnded drops the error for a process without memory, whose files in /proc are root's.
func unlessEnded(id int, err error) error {
	if t := Inspect(id); t.ID == 0 || t.Exiting {
		return nil
	}
	return err
}

// Moment is a point from which on the processes that start can be found.
type Moment struct {
	at time.Time
	// lastID is zero if the kernel does not say.
	lastID int
}

// Now returns the present Moment.
func Now() Moment {
	text, _ := os.ReadFile("/proc/sys/kernel/ns_last_pid")
	return Moment{time.Now(), number(strings.TrimSpace(string(text)))}
}

// StartedUntil returns at least the user's processes that began between two Moments.
func (m Moment) StartedUntil(end Moment) (ids []int) {
	if count := end.lastID - m.lastID; m.lastID > 0 && count >= 0 && count < fewIDs && end.at.Sub(m.at) < wrapTime {
		for id := m.lastID + 1; id <= end.lastID; id++ {
			ids = append(ids, id)
		}
		return ids
	}
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	// A process's directory has the time at which it was first looked at, which is no earlier than its start.
	since, user := min(m.at.UnixNano(), time.Now().Add(-time.Since(m.at)).UnixNano())-int64(wrapTime), uint32(os.Getuid())
	for _, name := range names {
		var st unix.Stat_t
		if id, err := strconv.Atoi(name); err == nil && unix.Fstatat(int(dir.Fd()), name, &st, 0) == nil && st.Uid == user && st.Ctim.Nano() >= since {
			ids = append(ids, id)
		}
	}
	return ids
}
