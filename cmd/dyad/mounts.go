package main

// This file keeps a node's mounts. Each has a process of its own, `dyad mounter`,
// and a note in the state directory, on which that process holds a lock. A service
// that starts brings back the mounts whose notes are still there.

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/mount"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/service"
)

// mounterEndTime is how long a mount's process gets to end by itself, and again after SIGTERM.
const mounterEndTime = time.Second

// mountNote is the file that stands for a mount. Its paths are bytes, since JSON would alter text that is not UTF-8.
type mountNote struct {
	Point     []byte   `json:"point"`
	Dirs      [][]byte `json:"dirs"`
	Namespace string   `json:"namespace"`
	Node      string   `json:"node"`
	path      string
}

func (n mountNote) point() string { return string(n.Point) }

// dir is the managed directory that the mount shows.
func (n mountNote) dir() string { return string(n.Dirs[0]) }

func readMountNote(path string) (n mountNote, ok bool) {
	text, _ := os.ReadFile(path)
	n.path = path
	ok = json.Unmarshal(text, &n) == nil && len(n.Dirs) > 0
	return n, ok
}

func mountNotes(place settings.Place) (notes []mountNote) {
	entries, _ := os.ReadDir(place.StateDir + "/mounts")
	for _, entry := range entries {
		if n, ok := readMountNote(place.StateDir + "/mounts/" + entry.Name()); ok {
			notes = append(notes, n)
		}
	}
	return notes
}

// mounter returns the process that serves the mount, or zero.
func (n mountNote) mounter() int {
	file, err := os.Open(n.path)
	if err != nil {
		return 0
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

// awaitEnd returns once the mount and its process have gone. A container may hold on to a mount, and so to that.
func (n mountNote) awaitEnd(signals ...syscall.Signal) {
	for _, sig := range signals {
		if pid := n.mounter(); pid > 0 {
			_ = syscall.Kill(pid, sig)
			_ = syscall.Kill(pid, syscall.SIGCONT)
			within(mounterEndTime, func() bool { return n.mounter() == 0 })
		}
	}
	clearDeadMount(n.point())
}

// endMounts unmounts whether or not programs use the mounts. With forget, the next service does not bring them back.
func endMounts(place settings.Place, forget bool) {
	for _, n := range mountNotes(place) {
		if n.awaitEnd(syscall.SIGTERM, syscall.SIGKILL); forget {
			os.Remove(n.path)
		}
	}
}

// mountedAt returns the type of what is mounted at a path, if anything.
func mountedAt(point string) (fsType string) {
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != point, false })
	if len(mounts) == 0 {
		return ""
	}
	return mounts[len(mounts)-1].FSType
}

// clearDeadMount removes a mount whose process was killed.
func clearDeadMount(point string) {
	if mountedAt(point) == mount.Type {
		if err := unix.Statfs(point, new(unix.Statfs_t)); errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
			_ = mount.Unmount(point, true)
		}
	}
}

// mounts is the service.Mounts of a node.
type mounts struct {
	place  settings.Place
	config *service.Config
	mu     sync.Mutex
}

func (m *mounts) Points() (points []string) {
	for _, n := range mountNotes(m.place) {
		if n.mounter() != 0 {
			points = append(points, n.point())
		}
	}
	return points
}

// restore is for a service that has just started.
func (m *mounts) restore() {
	for _, n := range mountNotes(m.place) {
		if n.mounter() != 0 && n.dir() != cmp.Or(m.config.Producer, m.config.Consumer) {
			n.awaitEnd(syscall.SIGTERM, syscall.SIGKILL)
		}
		if err := m.Mount(context.Background(), n.point(), n.Namespace); err != nil && !errors.As(err, new(peer.NothingToDo)) {
			os.Remove(n.path)
			m.config.Log.Warn().Err(err).Msg("cannot bring back a mount")
		}
	}
}

// noteOf takes a path as it was typed.
func (m *mounts) noteOf(typed string) (mountNote, error) {
	point, err := settings.FollowLinks(strings.TrimRight(settings.ForNode(typed, m.config.Node), "/")+"/.", true)
	if err != nil {
		// A mount whose process was killed cannot be looked at.
		point, err = settings.FollowLinks(filepath.Clean(settings.ForNode(typed, m.config.Node)), true)
	}
	point = filepath.Clean(point)
	return mountNote{Point: []byte(point), Node: m.config.Node, path: fmt.Sprintf("%s/mounts/%016x", m.place.StateDir, xxh3.HashString(point))}, err
}

func (m *mounts) Mount(_ context.Context, typed, namespace string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.noteOf(typed)
	if err != nil {
		return fmt.Errorf("%s: %w", typed, err)
	}
	if old, _ := readMountNote(n.path); old.mounter() != 0 && old.Namespace == namespace {
		return peer.NothingToDo(n.point() + " is already mounted: `dyad mount -u` unmounts it")
	} else if err := cmp.Or(mount.Available(), m.checkPlace(n.point())); err != nil {
		return err
	}
	clearDeadMount(n.point())
	dir, err := claimMountPoint(n.point())
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, managed := range []string{m.config.Producer, m.config.Consumer} {
		if managed != "" {
			n.Dirs = append(n.Dirs, []byte(managed))
		}
	}
	n.Namespace = namespace
	text, _ := json.Marshal(n)
	if err = errors.Join(os.MkdirAll(filepath.Dir(n.path), 0o700), os.WriteFile(n.path, text, 0o600)); err == nil {
		err = m.startMounter(n)
	}
	if err != nil {
		os.Remove(n.path)
	}
	return err
}

// checkPlace refuses a mount that would hide, or lie inside, something that it needs.
func (m *mounts) checkPlace(point string) error {
	if m.config.Producer+m.config.Consumer == "" {
		return errors.New("its service was started without a directory, so there is nothing to show: run `dyad start DIR`")
	}
	state, _ := settings.RealPath(m.place.StateDir)
	taken := [][2]string{{"the managed directory", m.config.Producer}, {"the managed directory", m.config.Consumer},
		{"the origin", m.config.Origin}, {"the state directory", state}}
	for _, other := range m.Points() {
		if other != point {
			taken = append(taken, [2]string{"the mount", other})
		}
	}
	for _, each := range taken {
		if service.Overlap(point, each[1]) || point == "/" {
			return fmt.Errorf("%s overlaps %s %s: choose a directory apart from it", point, each[0], each[1])
		}
	}
	return nil
}

// claimMountPoint returns the directory with a lock, which keeps other nodes on this machine from mounting there at once.
func claimMountPoint(point string) (*os.File, error) {
	mounted := func() error {
		if fsType := mountedAt(point); fsType == mount.Type {
			return fmt.Errorf("%s is already mounted, by another node or namespace: choose another directory, with {node} in it if nodes share a machine", point)
		} else if fsType != "" {
			return fmt.Errorf("%s is already mounted (%s): choose an empty directory", point, fsType)
		}
		return nil
	}
	if err := mounted(); err != nil {
		return nil, err
	} else if err := os.MkdirAll(point, 0o777); err != nil {
		return nil, fmt.Errorf("cannot make the mount point: %w: choose an empty directory of your own", err)
	}
	dir, err := os.Open(point)
	if err != nil {
		return nil, fmt.Errorf("cannot use the mount point: %w: choose an empty directory of your own", err)
	}
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX)
	if err = mounted(); err == nil {
		if _, unread := dir.Readdirnames(1); !errors.Is(unread, io.EOF) {
			err = fmt.Errorf("%s is not empty, and a mount would hide its files: choose an empty directory", point)
		}
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// startMounter returns when the kernel has the mount.
func (m *mounts) startMounter(n mountNote) error {
	log, err := appendTo(m.place.Log())
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(installed("bin/dyad"), "mounter", n.path)
	cmd.Stderr = log
	said, err := cmd.StdoutPipe()
	if err == nil {
		err = startDetached(cmd)
	}
	if err != nil {
		return fmt.Errorf("cannot start the mount's process: %w", err)
	}
	line, _ := bufio.NewReader(said).ReadString('\n')
	go func() { _ = cmd.Wait() }()
	if line == "ready\n" {
		return nil
	}
	// fusermount3 gives its reason on standard error.
	if last := lastLine(m.place.Log()); strings.Contains(last, "fusermount") || line == "" {
		line = last
	}
	return mount.Refused(line)
}

func (m *mounts) Unmount(_ context.Context, typed string) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	notes := mountNotes(m.place)
	if typed != "" {
		wanted, _ := m.noteOf(typed)
		n, noted := readMountNote(wanted.path)
		if notes = []mountNote{n}; !noted {
			return peer.NothingToDo(wanted.point() + " is not a mount of this group: `dyad status` lists those")
		}
	}
	for _, n := range notes {
		if n.mounter() != 0 && mountedAt(n.point()) == mount.Type {
			if failure := mount.Unmount(n.point(), false); errors.Is(failure, unix.EBUSY) {
				err = cmp.Or(err, fmt.Errorf("%s is in use, and stays mounted: end the programs that have a file or their working directory there", n.point()))
				continue
			} else if failure != nil {
				err = cmp.Or(err, fmt.Errorf("cannot unmount %s: %w", n.point(), failure))
				continue
			}
		}
		n.awaitEnd(0, syscall.SIGTERM, syscall.SIGKILL)
		os.Remove(n.path)
	}
	return err
}
