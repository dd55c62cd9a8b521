package keep

// This file has the calls on a destination. It follows no link below the root, and
// removes or replaces only what has a mark (mark.go). Anything else that is in the way is set aside.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/settings"
	"dyad/internal/text"
)

// destination is where one owner's files go.
type destination struct {
	marks
	job *job
	// top is the directory that stands for the rule's name.
	top string
}

// openRoot never makes the directory: where its file system is not mounted, results would go to the node's own disk.
func openRoot(rule mirror.Rule) (string, error) {
	root, err := filepath.EvalSymlinks(rule.Root() + "/")
	if err != nil {
		return "", failure.New(unix.ENOENT, "the destination %s is missing there (%w): mount it on that node, or make it again", text.Name(rule.Root()), failure.Plain(err))
	}
	return root, nil
}

func (j *job) destination(owner string) (*destination, error) {
	root, err := openRoot(j.Rule)
	below := settings.ForNode(strings.TrimPrefix(j.Dest, j.Root()), strings.ReplaceAll(cmp.Or(owner, j.space.Node), "/", "_"))
	return &destination{marks{root}, j, filepath.Join(root, below)}, err
}

func (d *destination) dirPath(name string) string {
	rest, _ := mirror.Below(d.job.Name, name)
	return d.top + rest
}

// filePath puts a file that is itself the rule's name into the destination, as cp would.
func (d *destination) filePath(name string) string {
	if name == d.job.Name {
		return d.top + "/" + filepath.Base(name)
	}
	return d.dirPath(name)
}

// stagePath is where a node puts a file together. Another can find it, should that node be lost.
func stagePath(path, node string) string {
	return fmt.Sprintf("%s/%skeep-%016x", filepath.Dir(path), local.TempPrefix, xxh3.HashString(node+"\x00"+filepath.Base(path)))
}

// failure words an error of the file system, and leaves others as they are.
func (d *destination) failure(err error, path string) error {
	if errors.As(err, new(unix.Errno)) && !errors.As(err, new(*failure.Error)) && !isPassing(err) {
		if err = failure.Disk("write "+text.Name(path), err); failure.IsAbsent(err) {
			// Another node has removed its directory, or its hidden file.
			return passing{err}
		}
	}
	return err
}

func syncDir(path string) error {
	fd, err := disk.Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	// Some network file systems have nothing to flush of a directory, and say so.
	if err = unix.Fsync(fd); errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

// makeDir makes a directory below the root, and those above it.
func (d *destination) makeDir(path string) error {
	fd, err := disk.OpenDir(path, false)
	if err == nil {
		return unix.Close(fd)
	} else if path == d.root {
		return err
	} else if err := d.makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if there := d.inspect(path); there.Exists() && !there.IsDir() {
		if err := d.clear(path, there); err != nil {
			return err
		}
	}
	if err := disk.MakeOneDir(path); errors.Is(err, unix.EEXIST) {
		return nil
	} else if err != nil {
		return err
	}
	if rest, below := settings.Below(d.top, path); below {
		if e, published := d.job.space.LookupDir(strings.Trim(d.job.Name+"/"+rest, "/")); published {
			_ = disk.Chmod(path, e.Mode|0o700)
		}
	}
	return cmp.Or(d.mark(path, mirror.Item{Version: 1}), syncDir(filepath.Dir(path)))
}

func (d *destination) stageFile(stage string, e mirror.Entry, fill func(fd int) error) error {
	file, err := disk.NewStage(stage, filepath.Base(stage))
	if err != nil {
		return err
	}
	if err = file.Reopen(); err == nil {
		err = fill(file.FD)
	}
	if err == nil {
		err = d.describe(file, stage, e)
	}
	// Some network file systems tell of a full disk only at the close.
	if fd := file.Leave(); fd >= 0 {
		err = cmp.Or(err, unix.Close(fd))
	}
	return err
}

// describe gives an open file its time, mark and mode, and flushes it. The mark takes the right to write.
func (d *destination) describe(file *disk.Stage, path string, e mirror.Entry) error {
	_, err := file.Describe(0o600, e.Mtime)
	if err == nil {
		err = d.mark(path, e.Item)
	}
	return cmp.Or(err, unix.Fchmod(file.FD, uint32(e.Mode)), unix.Fsync(file.FD))
}

// retouch spares a file whose mode or time has changed another copy.
func (d *destination) retouch(path string, there found, e mirror.Entry) error {
	fd, stamp, err := disk.OpenToRead(path)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if stamp != there.Stamp {
		return failure.ErrOutdated
	}
	return d.describe(&disk.Stage{FD: fd}, path, e)
}

// stageLink has a link to an absolute path that is kept too lead to that in the destination.
func (d *destination) stageLink(stage, path string, e mirror.Entry) error {
	target := e.Text
	if name := strings.TrimPrefix(filepath.Clean("/"+e.Text), "/"); e.Flags&mirror.Rooted != 0 && d.job.Covers(d.job.Namespace, name) {
		target, _ = filepath.Rel(filepath.Dir(path), d.dirPath(name))
	} else if e.Flags&mirror.Rooted != 0 {
		target = d.job.keeper.Home + e.Text
	}
	if err := cmp.Or(disk.Symlink(target, stage), disk.SetMtime(stage, e.Mtime)); err != nil {
		return err
	}
	return d.mark(stage, e.Item)
}

// replace gives a staged file its name, which was as there says.
func (d *destination) replace(stage, path string, there found) error {
	if there.IsDir() || there.Exists() && there.version == 0 {
		// What another node has put there this moment must not be taken for a stranger's.
		if d.inspect(path) != there {
			return failure.ErrOutdated
		} else if err := d.clear(path, there); err != nil {
			return err
		}
	}
	if err := disk.Rename(stage, path); err != nil {
		return err
	}
	d.unmark(path, there)
	return syncDir(filepath.Dir(path))
}

// clear frees a name for something of another kind, or of a file that this rule did not write.
func (d *destination) clear(path string, there found) error {
	if there.version != 0 && (there.IsDir() || d.job.Delete) && d.remove(path, there) == nil {
		return nil
	}
	rest, _ := settings.Below(d.root, path)
	aside := d.root + "/" + local.PrivateDir + "/aside/" + time.Unix(0, int64(d.job.Serial)).UTC().Format("20060102-150405") + "/" + rest
	for n, first := 2, aside; d.inspect(aside).Exists(); n++ {
		aside = first + "." + strconv.Itoa(n)
	}
	if err := cmp.Or(disk.MakeDir(filepath.Dir(aside)), disk.Rename(path, aside)); err != nil {
		return err
	}
	k, line := d.job.keeper, fmt.Sprintf("%s was in the way, and is set aside as %s", text.Name(path), text.Name(aside))
	k.mu.Lock()
	defer k.mu.Unlock()
	if d.job.setAside++; d.job.setAside == 1 {
		d.job.firstAside = line
		k.Store.Log.Warn().Msg(line)
	}
	return nil
}

// takeAway moves a file out of the other nodes' reach, and lets dispose have it if it is the one that was seen.
func (d *destination) takeAway(path string, seen found, dispose func(stage string) error) error {
	stage := stagePath(path+"\x00gone", d.job.space.Node)
	s := d.job.keeper.Store
	if err := s.NoteStaged(stage, true); err != nil {
		return err
	}
	defer func() { _ = s.NoteStaged(stage, false) }()
	if err := disk.Rename(path, stage); failure.IsAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	err := failure.ErrOutdated
	if stamp, _ := disk.Lstat(stage); stamp.SameBytes(seen.Stamp) {
		err = dispose(stage)
	}
	if err != nil && d.inspect(stage).Exists() {
		// A link, unlike a rename, leaves a newer file alone.
		_ = disk.Link(stage, path)
		_ = disk.Remove(stage)
	}
	return cmp.Or(err, syncDir(filepath.Dir(path)))
}

func (d *destination) remove(path string, there found) (err error) {
	if there.IsDir() {
		err = disk.RemoveDir(path)
	} else {
		err = disk.Remove(path)
	}
	if err == nil {
		d.unmark(path, there)
	}
	return err
}

func (d *destination) isEmptyAndOurs(path string) bool {
	if there := d.inspect(path); !there.IsDir() || there.version == 0 {
		return false
	}
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1)
	return len(names) == 0
}
