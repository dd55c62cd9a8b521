package mount

// A lookup does not say which system call it is for, but /proc does. Under Yama only a
// process's ancestors may read that, so the `dyad run` above it answers in the mount's place.

import (
	"encoding/binary"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/settings"
)

const (
	// intentSuffix makes the marker of a `dyad run` the path of its socket.
	intentSuffix = ".calls"
	// intentTime allows for a `dyad run` that is stopped.
	intentTime = time.Second
)

type intent uint8

const (
	unknownIntent intent = iota
	mayWait
	neverWaits
	opensNoLink
)

var changingCalls = append([]int{unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_LINKAT, unix.SYS_RENAMEAT2,
	unix.SYS_UNLINKAT, unix.SYS_FCHMODAT, unix.SYS_BIND}, olderChangingCalls...)

// intentOf tells the calls that never wait, and would be misled by an inode.
func intentOf(thread int) intent {
	number, args, hidden := proc.Syscall(thread)
	flags := uint64(0)
	switch {
	case hidden:
		return unknownIntent
	case slices.Contains(changingCalls, number):
		return neverWaits
	case number == unix.SYS_OPENAT:
		flags = args[2]
	case number == openCall:
		flags = args[1]
	}
	if flags&(unix.O_TRUNC|unix.O_EXCL|unix.O_DIRECTORY|unix.O_PATH) != 0 {
		return neverWaits
	} else if flags&unix.O_NOFOLLOW != 0 {
		return opensNoLink
	}
	return mayWait
}

// intent is that of the request's own call, on a name that a wait may be for.
func (c call) intent(path string) intent {
	found := intentOf(c.thread)
	for _, marker := range c.runs() {
		if found == unknownIntent {
			found = askIntent(marker, c.thread)
		}
	}
	if found == unknownIntent && !c.warned.Swap(true) {
		c.say(path + ": the kernel hides this program's calls from the mount (kernel.yama.ptrace_scope), so making a name that it " +
			"would wait for gives EEXIST: use `dyad run` with --in or --stream, or the preload")
	}
	return found
}

// runs returns the markers of the `dyad run` above a program.
func (p *program) runs() []string {
	// The program has chosen those paths, so only the service's own directory will do.
	return slices.DeleteFunc(settings.Runs(p.env["DYAD_RUN"]), func(marker string) bool {
		resolved, _ := settings.RealPath(marker)
		_, inside := settings.Below(p.fs.StateDir, resolved)
		return !inside
	})
}

func askIntent(marker string, thread int) (answer intent) {
	conn, err := local.DialSocket(marker + intentSuffix)
	if err != nil {
		return unknownIntent
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(intentTime))
	if binary.Write(conn, binary.LittleEndian, int32(thread)) != nil || binary.Read(conn, binary.LittleEndian, &answer) != nil {
		return unknownIntent
	}
	return answer
}

// AnswerIntents has the `dyad run` with a marker tell mounts which kind of call a thread below it is in, until stop.
func AnswerIntents(marker string) (stop func()) {
	var listener *net.UnixListener
	if local.WithShortPath(marker+intentSuffix, func(path string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	}) != nil {
		// A mount that needs it will say so.
		return func() {}
	}
	listener.SetUnlinkOnClose(false)
	go func() {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			go answerIntent(conn)
		}
	}()
	return func() {
		listener.Close()
		os.Remove(marker + intentSuffix)
	}
}

func answerIntent(conn *net.UnixConn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(intentTime))
	var thread int32
	if _, err := local.SameUser(conn); err == nil && binary.Read(conn, binary.LittleEndian, &thread) == nil {
		_ = binary.Write(conn, binary.LittleEndian, intentOf(int(thread)))
	}
}
