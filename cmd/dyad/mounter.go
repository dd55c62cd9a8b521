package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/mount"
	"dyad/internal/settings"
)

// serviceCheck is how often a mount's process looks for its service.
const serviceCheck = time.Second

func mounterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "mounter NOTE", Short: "Serve one mount of this node", Hidden: true, Args: cobra.ExactArgs(1)}
	clears := cmd.Flags().Bool("clear", false, "take NOTE for a mount point, and unmount it if its process was killed")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *clears {
			clearDeadMount(args[0])
			return nil
		} else if err := serveMount(args[0]); err != nil {
			fmt.Println(err)
			return exitStatus(1)
		}
		return nil
	}
	return cmd
}

func serveMount(notePath string) error {
	n, ok := readMountNote(notePath)
	held, err := os.OpenFile(notePath, os.O_RDWR, 0)
	if !ok || err != nil || unix.FcntlFlock(held.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		return errors.New("its note is missing or taken")
	}
	defer held.Close()
	_ = os.Chdir("/")
	// Threads that wait in /dev/fuse keep a processor of the runtime's, but no core.
	runtime.GOMAXPROCS(min(max(runtime.NumCPU(), 8), 32))
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	zerolog.TimeFieldFormat = time.RFC3339Nano
	config := mount.Config{Point: n.point(), Dir: n.dir(), Namespace: n.Namespace,
		Log: zerolog.New(os.Stderr).With().Timestamp().Str("node", n.Node).Str("mount", n.point()).Logger()}
	if config.StateDir, err = settings.RealPath(filepath.Dir(filepath.Dir(notePath))); err != nil {
		return err
	}
	for _, alias := range n.Dirs[1:] {
		config.Aliases = append(config.Aliases, string(alias))
	}
	dismiss, err := startGuard(n.point())
	if err != nil {
		return err
	}
	defer dismiss()
	m, err := mount.New(config)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	go func() {
		awaitEndOfService(settings.Place{StateDir: config.StateDir}, m.Tidy)
		stop()
	}()
	unmounted := make(chan struct{})
	go func() {
		defer close(unmounted)
		m.Serve()
	}()
	select {
	case <-unmounted:
		// Someone has asked for that, so no service is to bring it back.
		os.Remove(notePath)
	case <-stopping.Done():
		if mountedAt(n.point()) == mount.Type {
			_ = mount.Unmount(n.point(), true)
		}
	}
	return nil
}

// startGuard starts a process that unmounts if this one is killed. The auto_unmount
// of fusermount3 would, but before 3.15 only with allow_other, and not for root without it.
func startGuard(point string) (dismiss func(), err error) {
	guard := exec.Command("/bin/sh", "-c", `trap '' TERM INT HUP; read -r _ || exec "$0" mounter --clear -- "$1"`, installed("bin/dyad"), point)
	lifeline, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	return func() {
		fmt.Fprintln(lifeline)
		_ = guard.Wait()
	}, err
}

// awaitEndOfService returns when the service has stopped, or has been dead for as long as programs wait for one.
func awaitEndOfService(place settings.Place, tidy func()) {
	for alive := time.Now(); time.Since(alive) < local.RestartPatience; tidy() {
		time.Sleep(serviceCheck)
		conn, err := dialOnce(place)
		if err == nil {
			conn.Close()
		} else if errors.Is(err, unix.ENOENT) {
			return
		}
		if !errors.Is(err, unix.ECONNREFUSED) {
			alive = time.Now()
		}
	}
}
