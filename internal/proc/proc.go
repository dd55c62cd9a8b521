// Package proc watches processes that are not this one's children.
package proc

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"dyad/internal/retry"
)

// Ending says how a process ended.
type Ending struct {
	// Known is false where the kernel would not tell.
	Known  bool
	Status syscall.WaitStatus
}

// Exited is the Ending of a process that exits with a code.
func Exited(code int) Ending { return Ending{true, syscall.WaitStatus(code&0xff) << 8} }

// Clean reports whether the process exited with 0.
func (e Ending) Clean() bool { return e.Known && e.Status == 0 }

// Terminated reports whether SIGTERM ended the process.
func (e Ending) Terminated() bool { return e.Known && e.Status.Signal() == unix.SIGTERM }

func (e Ending) String() string {
	switch {
	case !e.Known:
		return "died"
	case e.Status.Signaled():
		return "was killed by " + unix.SignalName(e.Status.Signal())
	}
	return "exited with status " + strconv.Itoa(e.Status.ExitStatus())
}

// Fields of /proc/PID/stat, counted from the one after the command.
const (
	fieldState    = 0
	fieldParent   = 1
	fieldFlags    = 6
	fieldThreads  = 17
	fieldStarted  = 19
	fieldSignals  = 28
	fieldChannel  = 32
	fieldExitCode = 49
	flagExiting   = 0x4
	flagSignalled = 0x400
)

// stat returns nil if /proc does not answer, which says nothing of the process:
// this one may be out of descriptors, or not allowed to look.
func stat(pid int) []string {
	text, _ := os.ReadFile(procPath(pid, "stat"))
	return statFields(text)
}

func statFields(text []byte) []string {
	if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > fieldExitCode {
		return fields
	}
	return nil
}

// gone needs neither a descriptor nor permission.
func gone(pid int) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

func number(field string) int {
	n, _ := strconv.Atoi(field)
	return n
}

// Dying reports whether a process is known to have ended or begun to. Its files
// close before anything else shows that.
func Dying(pid int) bool {
	fields := stat(pid)
	if fields == nil {
		return gone(pid)
	}
	if number(fields[fieldSignals])&(1<<(unix.SIGKILL-1)) != 0 {
		return true
	}
	// The fields are the first thread's, which may have left others to go on.
	flags := number(fields[fieldFlags])
	return flags&flagSignalled != 0 || flags&flagExiting != 0 && (number(fields[fieldThreads]) <= 1 || number(fields[fieldExitCode]) != 0)
}

// Descends reports whether pid, or one of its ancestors, is among the chosen.
func Descends(pid int, chosen func(pid int) bool) bool {
	for pid > 1 {
		if chosen(pid) {
			return true
		}
		fields := stat(pid)
		if fields == nil {
			break
		}
		pid = number(fields[fieldParent])
	}
	return false
}

// Handle refers to one process even after its pid is used again, where the
// kernel allows.
type Handle struct {
	pid   int
	pidfd *os.File
}

// Open refers to a process, which may have ended already.
func Open(pid int) Handle {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return Handle{pid: pid}
	}
	_ = unix.SetNonblock(fd, true)
	return Handle{pid, os.NewFile(uintptr(fd), "pidfd")}
}

// Close releases a Handle that will not be waited for.
func (h Handle) Close() {
	if h.pidfd != nil {
		h.pidfd.Close()
	}
}

// Wait blocks until the process or ctx ends, and releases the Handle.
func (h Handle) Wait(ctx context.Context) (Ending, error) {
	if h.pidfd != nil {
		// Any other failure is the poller's, and not the process's end.
		if ending, err := h.awaitPidfd(ctx); err == nil || ctx.Err() != nil {
			return ending, err
		}
	}
	return h.poll(ctx)
}

func (h Handle) awaitPidfd(ctx context.Context) (Ending, error) {
	defer h.pidfd.Close()
	defer context.AfterFunc(ctx, func() { h.pidfd.Close() })()
	raw, err := h.pidfd.SyscallConn()
	if err != nil {
		return Ending{}, err
	}
	var ending Ending
	err = raw.Read(func(fd uintptr) bool {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); n <= 0 {
			return false
		}
		// The status is in /proc until the parent collects it, then in the pidfd.
		zombie, _ := zombieEnding(stat(h.pid))
		if ending = reapedEnding(fd); !ending.Known {
			ending = zombie
		}
		return true
	})
	return ending, err
}

func (h Handle) poll(ctx context.Context) (Ending, error) {
	for started := ""; ; {
		fields := stat(h.pid)
		if fields == nil && gone(h.pid) {
			return Ending{}, nil
		} else if fields != nil {
			// Another time of start means that the pid has gone to another process.
			if started != "" && started != fields[fieldStarted] {
				return Ending{}, nil
			}
			started = fields[fieldStarted]
		}
		if ending, over := zombieEnding(fields); over {
			return ending, nil
		}
		if retry.Sleep(ctx, 50*time.Millisecond) != nil {
			return Ending{}, ctx.Err()
		}
	}
}

func zombieEnding(fields []string) (ending Ending, over bool) {
	if fields == nil || fields[fieldState] != "Z" || number(fields[fieldThreads]) > 1 {
		return Ending{}, false
	}
	// To a reader that it does not trust, /proc shows 0 for this field and
	// for the wait channel, which is otherwise 1 for a zombie.
	status := syscall.WaitStatus(number(fields[fieldExitCode]))
	return Ending{status != 0 || fields[fieldChannel] != "0", status}, true
}

// reapedEnding uses PIDFD_GET_INFO, which Linux has since 6.15.
func reapedEnding(pidfd uintptr) Ending {
	const getInfo, infoExit = 0xc040ff0b, 1 << 3
	info := struct {
		mask, cgroup uint64
		ids          [11]uint32
		status       uint32
	}{mask: infoExit}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, pidfd, getInfo, uintptr(unsafe.Pointer(&info)))
	return Ending{errno == 0 && info.mask&infoExit != 0, syscall.WaitStatus(info.status)}
}
