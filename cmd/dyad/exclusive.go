package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/internal/settings"
)

// A node has one service. The lock in the state directory mostly sees to that,
// but a cleaner of /tmp can remove the lock. So a service stops when its socket
// has gone, and a new one first ends any that has not yet noticed.
const (
	// socketCheck is how often a service looks for its socket.
	socketCheck = 250 * time.Millisecond
	// rivalTime is how long another service with this node's name gets to answer.
	rivalTime = time.Second
)

// lockState makes this the node's one service. It waits for one that is
// starting or stopping to be done with that.
func lockState(place settings.Place) (*os.File, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTime)
	defer cancel()
	for pauses := retry.New(2*time.Millisecond, 20*time.Millisecond); ; {
		lock, err := tryLock(place)
		switch {
		case err != nil:
			return nil, err
		case isRunning(place): // even with the lock, which may be a new file
			if lock != nil {
				lock.Close()
			}
			return nil, errRunning
		case lock != nil:
			if err := stopOrphans(place); err != nil {
				lock.Close()
				return nil, err
			}
			return lock, nil
		case pauses.Pause(ctx) != nil:
			return nil, fmt.Errorf("a service holds %s but does not answer: stop it with `dyad stop --here`", place.StateDir)
		}
	}
}

// tryLock returns nil if a service has the lock.
func tryLock(place settings.Place) (*os.File, error) {
	lock, err := os.OpenFile(place.StateDir+"/lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return lock, nil
	}
	lock.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		err = nil
	}
	return nil, err
}

// stopOrphans ends the services on this machine whose lock has been removed
// from this state directory. Only their open descriptors still lead to them.
func stopOrphans(place settings.Place) error {
	dir, err := settings.RealPath(place.StateDir)
	if err != nil {
		return err
	}
	processes, _ := os.ReadDir("/proc")
	for _, entry := range processes {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == os.Getpid() || !isOwnService(pid) {
			continue
		}
		hasLock := func() bool { return hasOpen(pid, dir+"/lock (deleted)") }
		if !hasLock() {
			continue
		}
		terminate(pid)
		if !within(stopTime, func() bool { return !hasLock() }) {
			return fmt.Errorf("the service that lost the state directory %s (process %d) does not stop", place.StateDir, pid)
		}
	}
	return nil
}

// isOwnService reports whether a process is a `dyad serve` of this user.
func isOwnService(pid int) bool {
	dir := "/proc/" + strconv.Itoa(pid)
	var stat syscall.Stat_t
	if syscall.Stat(dir, &stat) != nil || int(stat.Uid) != os.Getuid() {
		return false
	}
	// The name first: reading the arguments of a process that is stuck can hang.
	if name, _ := os.ReadFile(dir + "/comm"); !strings.HasPrefix(string(name), "dyad") {
		return false
	}
	line, _ := os.ReadFile(dir + "/cmdline")
	_, args, _ := strings.Cut(string(line), "\x00")
	return strings.HasPrefix(args, "serve\x00")
}

func hasOpen(pid int, path string) bool {
	descriptors, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); target == path {
			return true
		}
	}
	return false
}

// watchSocket returns a channel that is closed once the service's socket has been
// removed or replaced, so that no new program can reach the service.
func watchSocket(ctx context.Context, path string) <-chan struct{} {
	lost := make(chan struct{})
	own, _ := os.Stat(path)
	go func() {
		for retry.Sleep(ctx, socketCheck) == nil {
			// Any other failure to look says nothing of the socket.
			if now, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(own, now) {
				close(lost)
				return
			}
		}
	}()
	return lost
}

// refuseRival fails if a service with another state directory, here or on another
// machine, answers under this node's name.
func refuseRival(ctx context.Context, place settings.Place, roster peer.Roster, node string) error {
	text, err := roster.Member(ctx, node)
	if err != nil {
		return nil // the start itself reports a roster that cannot be read
	}
	router, err := controlRouter(ctx, place, roster)
	if err != nil {
		return err
	}
	defer router.Close()
	ctx, cancel := context.WithTimeout(ctx, rivalTime)
	defer cancel()
	if _, err := router.Control(ctx, node, &peer.Request{Op: peer.Ping}); err != nil {
		return nil
	}
	card, _ := peer.ParseCard(text)
	where := "another machine"
	if router.IsNear(card) {
		where = "this machine"
	}
	return fmt.Errorf("the group has a node %s already (process %d on %s), with another state directory: "+
		"stop it with `dyad stop`, or give this one another DYAD_NODE", node, card.PID, where)
}
