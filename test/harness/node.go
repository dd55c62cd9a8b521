package harness

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/proc/proctest"
)

// Node is one member of a group.
type Node struct {
	Rank int
	Door Door
	// Name is the node's name in "dyad status".
	Name string
	// Home is unmanaged, and is where the node's commands start.
	Home string
	// Producer and Consumer are the managed directories; they may be the same.
	Producer, Consumer string
	// StateDir holds the service's socket and log.
	StateDir string
	// Flags are passed to "dyad start".
	Flags []string
	// Env holds KEY=VALUE settings for every command on the node.
	Env []string
	// Prefix goes before every command, as in "ip netns exec NAME". Under
	// Flux it does not reach the service, which the broker starts.
	Prefix []string

	group    *Group
	identity []string
}

func (n *Node) joinEmbedded() {
	g := n.group
	groupDir, base := mkdir(g.t, g.Dir, "group"), mkdir(g.t, g.Dir, "state")
	hash := fnv.New64a()
	hash.Write([]byte(groupDir))
	n.Name = "n" + strconv.Itoa(n.Rank)
	n.StateDir = filepath.Join(base, fmt.Sprintf("%016x-%s", hash.Sum64(), n.Name))
	n.identity = []string{"DYAD_GROUP=" + groupDir, "DYAD_STATE_DIR=" + base, "DYAD_NODE=" + n.Name, "DYAD_LISTEN=lo"}
}

func (n *Node) joinFlux(uri string) {
	n.Name = strconv.Itoa(n.Rank)
	n.StateDir = strings.TrimPrefix(uri, "local://") + ".dyad"
	n.identity = []string{"FLUX_URI=" + uri}
}

// Environ is the whole environment of the node's plain commands. Of two
// settings of one variable, the later counts.
func (n *Node) Environ() []string { return slices.Concat(n.group.env, n.identity, n.Env) }

// Socket is the path of the service's socket.
func (n *Node) Socket() string { return filepath.Join(n.StateDir, "socket") }

// StartCommand is the "dyad start" that Start runs.
func (n *Node) StartCommand() *Cmd {
	dirs := []string{n.Producer}
	if n.Producer != n.Consumer {
		dirs = []string{"-p", n.Producer, "-c", n.Consumer}
	}
	return n.Dyad(slices.Concat([]string{"start", "--here"}, n.Flags, dirs)...)
}

// Start starts the node's service, or starts it again, and waits until it is ready.
func (n *Node) Start() {
	n.group.t.Helper()
	n.StartCommand().OK()
}

// Stop stops the node's service in the ordinary way.
func (n *Node) Stop() {
	n.group.t.Helper()
	n.Dyad("stop", "--here").OK()
}

// PID is the process that listens on the node's socket now, or 0. It works
// for a frozen service too.
func (n *Node) PID() int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	if unix.Connect(fd, &unix.SockaddrUnix{Name: n.Socket()}) != nil {
		return 0
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}

// Signal sends a signal to the service and returns its process ID. For SIGSTOP, it waits until the service has stopped.
func (n *Node) Signal(signal unix.Signal) int {
	t := n.group.t
	t.Helper()
	pid := n.PID()
	if pid == 0 {
		t.Fatalf("node %s has no service to signal", n.Name)
	}
	if signal == unix.SIGSTOP {
		must(t, proctest.Freeze(pid))
	} else {
		must(t, unix.Kill(pid, signal))
	}
	return pid
}

// Kill ends the service with SIGKILL and waits until it has gone. Under Flux
// the module then starts another.
func (n *Node) Kill() {
	n.group.t.Helper()
	pid := n.Signal(unix.SIGKILL)
	Eventually(n.group.t, "the killed service has gone", func() bool { return !Alive(pid) })
}

// Lose ends the node for good, with its disk, and under Flux its broker. That must not be rank 0's.
func (n *Node) Lose() {
	t := n.group.t
	t.Helper()
	if n.group.Catalog == Flux {
		broker, err := strconv.Atoi(strings.TrimSpace(n.Command("flux", "getattr", "broker.pid").OK()))
		must(t, err)
		// The service must not see its broker go, and say goodbye.
		n.Signal(unix.SIGSTOP)
		must(t, unix.Kill(broker, unix.SIGKILL))
	}
	n.Kill()
	must(t, errors.Join(os.RemoveAll(n.Producer), os.RemoveAll(n.Consumer), os.RemoveAll(n.StateDir)))
}

// Restart kills the service and waits until a new one answers.
func (n *Node) Restart() {
	n.group.t.Helper()
	n.Kill()
	n.Revive()
}

// Revive undoes Kill.
func (n *Node) Revive() {
	n.group.t.Helper()
	if n.group.Catalog == Flux {
		Eventually(n.group.t, "the module has restarted the service", func() bool { return n.PID() != 0 })
	}
	n.Start()
}

// Log is what the service has logged so far.
func (n *Node) Log() string {
	text, _ := os.ReadFile(filepath.Join(n.StateDir, "log"))
	return string(text)
}

// shutDown lets the service clean up after its transports, but not for long.
func (n *Node) shutDown() {
	pid := n.PID()
	if pid == 0 {
		return
	}
	_ = unix.Kill(pid, unix.SIGCONT)
	if n.group.Catalog == Flux {
		return // it ends with the instance
	}
	_ = unix.Kill(pid, unix.SIGTERM)
	if !within(5*time.Second, func() bool { return !Alive(pid) }) {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// Alive reports whether any thread of a process still runs.
func Alive(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil &&
		(!strings.Contains(string(status), "State:\tZ") || !strings.Contains(string(status), "Threads:\t1\n"))
}
