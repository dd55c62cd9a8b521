package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a command that has started, in a process group of its own.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr *os.File
	ended          chan struct{}
	timedOut       atomic.Bool
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or 128 plus the signal that ended it.
	Status int
}

func (r Result) String() string {
	return fmt.Sprintf("status %d\nstdout:\n%s\nstderr:\n%s", r.Status, tail(r.Stdout, 60), tail(r.Stderr, 60))
}

// Start starts the command. It is killed when the test ends.
func (c *Cmd) Start() *Process {
	t := c.t
	t.Helper()
	args := slices.Concat(c.prefix, c.Args)
	if args[0] == "dyad" { // exec looks in the test's PATH, not the command's
		args[0] = Path(t, "bin", "dyad")
	}
	p := &Process{t: t, cmd: exec.Command(args[0], args[1:]...), ended: make(chan struct{})}
	// Files, unlike pipes, do not make Wait depend on what the command leaves running.
	p.stdout, p.stderr = outputFile(t), outputFile(t)
	p.cmd.Env, p.cmd.Dir, p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = c.Env, c.Dir, c.Stdin, p.stdout, p.stderr
	p.cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	p.cmd.WaitDelay = time.Second
	must(t, p.cmd.Start())

	timer := time.AfterFunc(cmp.Or(c.Timeout, Patience), func() {
		p.timedOut.Store(true)
		p.killGroup()
	})
	go func() {
		_ = p.cmd.Wait()
		timer.Stop()
		close(p.ended)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Converse starts the command with a socket as its standard input, and returns
// the other end, which takes deadlines.
func (c *Cmd) Converse() (*Process, *os.File) {
	c.t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(c.t, err)
	must(c.t, unix.SetNonblock(ends[0], true))
	ours, theirs := os.NewFile(uintptr(ends[0]), "conversation"), os.NewFile(uintptr(ends[1]), "stdin")
	defer theirs.Close()
	c.t.Cleanup(func() { _ = ours.Close() })
	c.Stdin = theirs
	return c.Start(), ours
}

func outputFile(t testing.TB) *os.File {
	t.Helper()
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	must(t, err)
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND)
	must(t, err)
	file := os.NewFile(uintptr(fd), "output")
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func contents(file *os.File) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	return string(text)
}

// PID is the process's ID, and that of its process group.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return contents(p.stdout) }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return contents(p.stderr) }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Await waits until the process has printed text on either output.
func (p *Process) Await(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%q has printed %q", p.cmd.Args, text), func() bool {
		running := p.Running()
		found := strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text)
		if !found && !running {
			p.t.Fatalf("%q ended without printing %q: %v", p.cmd.Args, text, p.Wait())
		}
		return found
	})
}

// Signal sends a signal to the process alone.
func (p *Process) Signal(signal unix.Signal) { _ = p.cmd.Process.Signal(signal) }

// Interrupt sends a signal once the process has settled into a sleep. A handler
// that runs just before a call blocks interrupts nothing.
func (p *Process) Interrupt(signal unix.Signal) {
	p.t.Helper()
	asleep := false
	Eventually(p.t, "the process sleeps", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
		before := asleep
		asleep = strings.Contains(string(status), "State:\tS")
		return before && asleep
	})
	p.Signal(signal)
}

// Kill ends the process and its group with SIGKILL, and waits for the process.
func (p *Process) Kill() {
	p.killGroup()
	<-p.ended
}

func (p *Process) killGroup() {
	if p.Running() {
		_ = unix.Kill(-p.PID(), unix.SIGKILL)
	}
}

// Wait waits for the process to end, whatever its exit status.
func (p *Process) Wait() Result {
	p.t.Helper()
	<-p.ended
	result := Result{Stdout: p.Stdout(), Stderr: p.Stderr(), Status: p.cmd.ProcessState.ExitCode()}
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	if p.timedOut.Load() {
		p.t.Fatalf("%q timed out: %v", p.cmd.Args, result)
	}
	return result
}

// OK waits, requires success and returns the standard output.
func (p *Process) OK() string {
	p.t.Helper()
	result := p.Wait()
	if result.Status != 0 {
		p.t.Fatalf("%q failed: %v", p.cmd.Args, result)
	}
	return result.Stdout
}

// Fails waits, and requires a failure whose standard error contains each of
// the given texts.
func (p *Process) Fails(texts ...string) Result {
	p.t.Helper()
	result := p.Wait()
	if result.Status == 0 {
		p.t.Fatalf("%q should have failed: %v", p.cmd.Args, result)
	}
	for _, text := range texts {
		if !strings.Contains(result.Stderr, text) {
			p.t.Fatalf("%q should have said %q: %v", p.cmd.Args, text, result)
		}
	}
	return result
}
