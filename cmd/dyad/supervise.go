package main

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/mount"
	"dyad/internal/proc"
	"dyad/internal/settings"
)

var forwarded = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU}

// supervise runs a program to its end, passing signals on. It calls started
// once the program has its own copies of this process's descriptors.
func supervise(path string, args []string, started func(), orphanEnded func(int, syscall.WaitStatus)) (pid int, status syscall.WaitStatus) {
	signals := make(chan os.Signal, 16)
	for _, sig := range forwarded {
		// One that is ignored, as under nohup, stays so for the command.
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)
	// The command is killed when this thread ends, which passes on SIGKILL.
	runtime.LockOSThread()
	err := withShellFallback(path, args, func(path string, args []string) (err error) {
		pid, err = syscall.ForkExec(path, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2},
			Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}})
		return err
	})
	if err != nil {
		return 0, proc.Exited(int(cannotRun(args[0], err))).Status
	}
	started()
	go func() {
		for sig := range signals {
			if sig != unix.SIGINT && sig != unix.SIGQUIT || !inForeground() {
				_ = unix.Kill(pid, sig.(unix.Signal))
			}
		}
	}()
	for {
		// Any other child is an orphan that this process has adopted.
		if ended, err := syscall.Wait4(-1, &status, 0, nil); ended == pid || err != nil && !errors.Is(err, unix.EINTR) {
			return pid, status
		} else if err == nil && orphanEnded != nil {
			orphanEnded(ended, status)
		}
	}
}

// supervise runs a task's command, which is looked for as a shell would.
func (n *node) supervise(args []string, seals bool, orphanEnded func(int, syscall.WaitStatus)) (pid int, status syscall.WaitStatus) {
	path, err := findCommand(args[0])
	if err != nil {
		return 0, proc.Exited(int(cannotRun(args[0], err))).Status
	}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	if markers := settings.Runs(os.Getenv(runVariable)); len(n.mounts) > 0 && len(markers) > 0 && n.env["DYAD_TASK_IN"]+n.env["DYAD_STREAM"] != "" {
		defer mount.AnswerIntents(markers[0])()
	}
	pid, status = supervise(path, args, n.releaseManagedFiles, orphanEnded)
	if seals && status == 0 {
		awaitOrphans(orphanEnded)
	}
	return pid, status
}

// awaitOrphans gives what the command has left running a moment to end, or to
// open its files: the tee of `cmd > >(tee out/log)` may not have started yet.
func awaitOrphans(ended func(int, syscall.WaitStatus)) {
	const grace = 250 * time.Millisecond
	for began := time.Now(); time.Since(began) < grace; {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case err != nil:
			return
		case pid > 0:
			ended(pid, status)
		default:
			time.Sleep(time.Millisecond)
		}
	}
}

// inForeground reports whether this job has the terminal, which then sends
// Ctrl-C to the command itself.
func inForeground() bool {
	group, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp() && int(group) == os.Getpid()
}

// releaseManagedFiles keeps this process from counting as a writer of a file
// that the command's output was redirected to.
func (n *node) releaseManagedFiles() {
	for _, fd := range openDescriptors() {
		path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		if n.manages(n.behindMount(path)) {
			replaceWithNull(fd)
		}
	}
}

func replaceWithNull(fd int) {
	if null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0); err == nil {
		_ = unix.Dup3(int(null.Fd()), fd, 0)
		null.Close()
	}
}

func openDescriptors() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			fds = append(fds, fd)
		}
	}
	return fds
}

// endLike ends this process the way that the command ended.
func endLike(status syscall.WaitStatus) error {
	if !status.Signaled() {
		return exitStatus(status.ExitStatus())
	}
	// For other signals the Go runtime would print a trace, or do nothing.
	switch sig := status.Signal(); sig {
	case unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGKILL:
		_ = unix.Kill(os.Getpid(), sig)
		time.Sleep(time.Second)
	}
	return exitStatus(128 + int(status.Signal()))
}
