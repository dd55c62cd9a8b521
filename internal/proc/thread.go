package proc

// This file looks at a thread that is waiting for the answer to a FUSE request.
//
// During an exec the kernel holds a lock that most of /proc/PID needs, and makes
// requests under it: the closes of O_CLOEXEC files, and before Linux 5.7 all others
// too. A reader would wait for the exec, and the exec for the reader. Only
// /proc/PID/status is always safe.

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fieldCode, fieldEnvironment, fieldEnvironmentEnd = 23, 47, 48
	flagForked                                       = 0x40
	// execPatience is how long a file of /proc may take before its thread is taken to be in an exec.
	execPatience = 250 * time.Millisecond
)

// Thread is what /proc/TID/status says. The zero Thread has ended, or cannot be seen.
type Thread struct {
	ID, Process int
	// Exiting and Execing say that the thread's old memory has gone.
	Exiting, Execing bool

	pending, caught, ignored uint64
}

func procPath(id int, file string) string { return "/proc/" + strconv.Itoa(id) + "/" + file }

// Inspect describes a thread.
func Inspect(id int) Thread {
	text, err := os.ReadFile(procPath(id, "status"))
	if err != nil {
		return Thread{}
	}
	value := func(key string) string {
		_, rest, _ := bytes.Cut(text, []byte("\n"+key+":"))
		line, _, _ := bytes.Cut(rest, []byte("\n"))
		return strings.TrimSuffix(strings.TrimSpace(string(line)), " kB")
	}
	signals := func(key string) uint64 {
		set, _ := strconv.ParseUint(value(key), 16, 64)
		return set
	}
	code := value("VmExe")
	return Thread{ID: id, Process: number(value("Tgid")), Exiting: code == "", Execing: code == "0",
		pending: (signals("SigPnd") | signals("ShdPnd")) &^ signals("SigBlk"), caught: signals("SigCgt"), ignored: signals("SigIgn")}
}

func signalSet(signals ...syscall.Signal) (set uint64) {
	for _, sig := range signals {
		set |= 1 << (sig - 1)
	}
	return set
}

// Doomed reports whether the thread has a signal that will end it, or has ended.
func (t Thread) Doomed() bool {
	harmless := signalSet(unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	return t.ID == 0 || t.pending&^(t.caught|t.ignored|harmless) != 0
}

// AskedToEnd reports whether the thread has a signal by which users end programs.
func (t Thread) AskedToEnd() bool {
	return t.pending&t.caught&signalSet(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT) != 0
}

// Ending says how a thread that is Exiting has ended.
func (t Thread) Ending() Ending {
	if fields := stat(t.ID); fields != nil {
		return Ending{true, syscall.WaitStatus(number(fields[fieldExitCode]))}
	}
	return Ending{}
}

// Image tells the program that a thread runs from the one that it ran before an exec.
type Image struct {
	code, environment, environmentEnd string
	forked                            bool
}

func imageOf(fields []string) Image {
	return Image{fields[fieldCode], fields[fieldEnvironment], fields[fieldEnvironmentEnd], number(fields[fieldFlags])&flagForked != 0}
}

// Watch is a thread whose Image can be read quickly, and never mistaken for a later thread's.
type Watch struct{ stat *os.File }

// NewWatch opens one.
func NewWatch(id int) (Watch, error) {
	file, err := os.Open(procPath(id, "task/"+strconv.Itoa(id)+"/stat"))
	return Watch{file}, err
}

// Image reports false once the thread has ended.
func (w Watch) Image() (Image, bool) {
	var buffer [1024]byte
	n, _ := syscall.Pread(int(w.stat.Fd()), buffer[:], 0)
	if fields := statFields(buffer[:max(n, 0)]); fields != nil {
		return imageOf(fields), true
	}
	return Image{}, false
}

// Close releases the Watch.
func (w Watch) Close() { w.stat.Close() }

// readUnlessExecing returns nothing for a file that cannot be read in time.
func readUnlessExecing(id int, file string) (_ []byte, denied bool) {
	var err error
	read := make(chan []byte, 1)
	go func() {
		var text []byte
		text, err = os.ReadFile(procPath(id, file))
		read <- text
	}()
	for {
		select {
		case text := <-read:
			return text, os.IsPermission(err)
		case <-time.After(execPatience):
			// A machine that is merely busy must not cost a program its settings.
			if execLocksProc() {
				return nil, false
			}
		}
	}
}

func execLocksProc() bool {
	var name unix.Utsname
	_ = unix.Uname(&name)
	release := strings.SplitN(unix.ByteSliceToString(name.Release[:])+"..", ".", 3)
	return number(release[0]) < 5 || number(release[0]) == 5 && number(release[1]) < 7
}

// Environ returns the variables with which a thread's program was started.
func Environ(id int) []string {
	// A child that has yet to exec has its parent's, which can be read even while it does.
	if own := stat(id); own != nil && imageOf(own).forked {
		parent := number(own[fieldParent])
		if theirs := stat(parent); theirs != nil && theirs[fieldEnvironment] == own[fieldEnvironment] && theirs[fieldCode] == own[fieldCode] {
			id = parent
		}
	}
	text, _ := readUnlessExecing(id, "environ")
	return strings.Split(string(text), "\x00")
}

// Syscall returns the system call that a thread is blocked in, or -1. Under Yama it is hidden from all but its ancestors.
func Syscall(id int) (call int, args [6]uint64, hidden bool) {
	for range 100 {
		text, denied := readUnlessExecing(id, "syscall")
		fields := strings.Fields(string(text))
		if len(fields) == 1 {
			// It has made its request, and has yet to go to sleep.
			time.Sleep(100 * time.Microsecond)
			continue
		} else if len(fields) <= len(args) {
			return -1, args, denied
		}
		for i := range args {
			args[i], _ = strconv.ParseUint(fields[1+i], 0, 64)
		}
		return number(fields[0]), args, false
	}
	return -1, args, false
}
