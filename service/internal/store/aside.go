package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
)

// asideDir has a numbered directory for each file that was set aside, in which
// the file keeps its name.
func (d *Dir) asideDir() string { return d.Root + "/" + local.PrivateDir + "/aside" }

// setAside keeps a local file that is in the way, where no listing shows it.
func (l Locked) setAside(who Reader, why string) error {
	d, dir := l.Dir, ""
	err := disk.MakeDir(d.asideDir())
	for taken := err == nil; taken; taken = errors.Is(err, unix.EEXIST) {
		dir = d.asideDir() + "/" + strconv.FormatUint(d.setAside.Add(1), 10)
		err = disk.MakeOneDir(dir)
	}
	aside := dir + "/" + l.Name
	if err == nil {
		err = errors.Join(disk.MakeDir(filepath.Dir(aside)), disk.Rename(l.Path, aside))
	}
	if err != nil {
		return failure.Disk("set the local file aside", err)
	}
	line := fmt.Sprintf("%s: set the local file aside as %s, since %s: remove it if you do not need it", l.Path, aside, why)
	if d.store.Log.Warn().Msg(line); who.Notifier != nil {
		_ = who.Notifier.Notice(line)
	}
	if draft := l.Draft(); draft != nil {
		draft.Removed(l)
	}
	return l.Mark(0, 0)
}

// SetAside lists the files that were set aside, by this service or an earlier one.
func (s *Store) SetAside() (all []local.Pending) {
	seen := map[string]bool{}
	for _, d := range s.Dirs() {
		if seen[d.Root] {
			continue
		}
		seen[d.Root] = true
		_ = filepath.WalkDir(d.asideDir(), func(path string, entry fs.DirEntry, err error) error {
			if stamp, _ := disk.Lstat(path); err == nil && !entry.IsDir() {
				_, name, _ := strings.Cut(strings.TrimPrefix(path, d.asideDir()+"/"), "/")
				all = append(all, local.Pending{Path: path, Since: time.Unix(0, stamp.Ctime), Reason: "it was in the way at " + d.File(name).Path})
			}
			return nil
		})
	}
	return all
}
