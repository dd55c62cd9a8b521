package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"dyad/client"
	"dyad/internal/settings"
)

// witnessCommand takes the place of a process that has managed files open and
// was about to run a program without the preload library. See
// bindings/preload/witness.c.
func witnessCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "witness STATE-DIR IGNORED-SIGNALS PATH ARG0 [ARG...]",
		Short:              "Run a program, and tell the service how it ended",
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               cobra.MinimumNArgs(4),
		RunE: func(cmd *cobra.Command, args []string) error {
			ignored, err := strconv.ParseUint(args[1], 10, 64)
			if err != nil {
				return err
			}
			for number := 1; number <= 64; number++ {
				// With SIGCHLD ignored there would be no status to report.
				if sig := syscall.Signal(number); ignored>>(number-1)&1 != 0 && sig != unix.SIGCHLD {
					signal.Ignore(sig)
				}
			}
			return witness(cmd.Context(), args[0], args[2], args[3:])
		},
	}
}

func witness(ctx context.Context, stateDir, path string, args []string) error {
	_, status := supervise(path, args, releaseInheritedFiles, nil)
	if status.Signaled() {
		dieOf(status.Signal())
		return endLike(status)
	}
	c, err := client.Dial(ctx, client.WithStateDir(stateDir), client.WithoutDirectories(),
		client.WithEnviron([]string{timeoutSetting(settings.FromOS())}))
	if err == nil {
		defer c.Close()
		err = c.ReportExit(ctx, status.ExitStatus())
	}
	if errors.Is(err, unix.ESTALE) {
		noteConflict()
	}
	if status == 0 {
		return err
	}
	return endLike(status)
}

// releaseInheritedFiles leaves them to the program. Standard error stays open
// for this process's own errors, unless it is a file, which might be managed.
func releaseInheritedFiles() {
	for _, fd := range openDescriptors() {
		var st unix.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if err == nil && flags == 0 && (fd != unix.Stderr || unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG) {
			replaceWithNull(fd)
		}
	}
}

// dieOf ends this process by a signal, past the Go runtime's handler and
// without a core file of its own.
func dieOf(sig syscall.Signal) {
	var defaultAction [4]uint64
	const sigsetSize = 8
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&defaultAction)), 0, sigsetSize, 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
}
