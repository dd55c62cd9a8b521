package harness

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Doors says how the programs of each node reach the group's files, in turn by rank.
// The zero value is the preload on all.
type Doors []Door

// Door is a way to reach them.
type Door string

// The doors.
const (
	Preload Door = "preload"
	Mount   Door = "mount"
)

func (d Doors) of(rank int) Door {
	if len(d) == 0 {
		return Preload
	}
	return d[rank%len(d)]
}

// NeedFUSE skips the test unless this user can mount.
func NeedFUSE(t testing.TB) {
	t.Helper()
	if unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) != nil {
		t.Skip("this needs /dev/fuse")
	}
	NeedProgram(t, "fusermount3")
}

// MountAll runs "dyad mount", if any node's programs use it. Start does that itself.
func (g *Group) MountAll() {
	g.t.Helper()
	if slices.ContainsFunc(g.Nodes, func(n *Node) bool { return n.Door == Mount }) {
		g.Nodes[0].Dyad("mount", filepath.Join(g.Dir, "mount-{node}")).OK()
	}
}

// MountPoint is where MountAll mounts on the node.
func (n *Node) MountPoint() string { return filepath.Join(n.group.Dir, "mount-"+n.Name) }

// Top is the directory in which the node's programs produce, by its Door.
func (n *Node) Top() string {
	if n.Door == Mount {
		return n.MountPoint()
	}
	return n.Producer
}

// Program is an unmodified program that uses the node's Door.
func (n *Node) Program(args ...string) *Cmd {
	if n.Door == Mount {
		return n.Command(args...)
	}
	return n.Preloaded(args...)
}

// IsMounted reports whether anything is mounted at a path, dead or alive.
func IsMounted(point string) bool {
	table, _ := os.ReadFile("/proc/self/mounts")
	return strings.Contains(string(table), " "+point+" ")
}

// Mounter is the process that serves the node's mount, or 0.
func (n *Node) Mounter() int {
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), "\x00mounter\x00"+n.StateDir+"/mounts/") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			return pid
		}
	}
	return 0
}

// unmount is for a node whose service was dead at the end of its test.
func (n *Node) unmount() {
	if !IsMounted(n.MountPoint()) {
		return
	} else if pid := n.Mounter(); pid != 0 {
		_ = unix.Kill(pid, unix.SIGTERM)
	}
	within(Patience, func() bool { return !IsMounted(n.MountPoint()) })
}
