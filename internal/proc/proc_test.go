package proc

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// child runs a script, under a name that could mislead a parser of /proc,
// once its input is closed.
func child(t *testing.T, script string) (*exec.Cmd, io.Closer) {
	shell := t.TempDir() + "/a) Z 1 (b"
	cmd := exec.Command(shell, "-c", "read -r _; "+script)
	input, err := cmd.StdinPipe()
	if err = errors.Join(err, os.Symlink("/bin/sh", shell), cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd, input
}

func eachKernel(t *testing.T, test func(t *testing.T, open func(pid int) Handle)) {
	t.Run("pidfd", func(t *testing.T) { test(t, Open) })
	t.Run("polling", func(t *testing.T) { test(t, func(pid int) Handle { return Handle{pid: pid} }) })
}

func TestEndings(t *testing.T) {
	eachKernel(t, func(t *testing.T, open func(int) Handle) {
		for script, want := range map[string]string{"exit 0": Exited(0).String(), "exit 3": "exited with status 3", "kill -9 $$": "was killed by SIGKILL"} {
			cmd, input := child(t, script)
			pid := cmd.Process.Pid
			handle, early := open(pid), Dying(pid)
			input.Close()
			ending, err := handle.Wait(t.Context())
			// Some kernels do not tell; none may be taken to say something else.
			if err != nil || ending.Known && ending.String() != want || ending.Clean() && script != "exit 0" || !ending.Known && script != "exit 0" {
				t.Errorf("%q %v, %v", script, ending, err)
			}
			if early || !Dying(pid) {
				t.Errorf("%q was dying before: %v, after: %v", script, early, Dying(pid))
			}
		}
	})
}

func TestAProcessOutlivesItsFirstThread(t *testing.T) {
	program := t.TempDir() + "/program"
	compile := exec.Command("cc", "-pthread", "-xc", "-o", program, "-")
	compile.Stdin = strings.NewReader(`
		#include <pthread.h>
		#include <unistd.h>
		static void *stay(void *unused) { pause(); return unused; }
		int main(void) { pthread_t other; pthread_create(&other, 0, stay, 0); pthread_exit(0); }`)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	cmd, input := child(t, "exec "+program)
	input.Close()
	for stat(cmd.Process.Pid)[fieldState] != "Z" {
		time.Sleep(time.Millisecond)
	}
	if Dying(cmd.Process.Pid) {
		t.Error("it is taken for dying")
	}
	if err := cmd.Process.Kill(); err != nil || !Dying(cmd.Process.Pid) {
		t.Errorf("it is not dying after a kill: %v", err)
	}
}

func TestCollectedFailureIsNeverClean(t *testing.T) {
	eachKernel(t, func(t *testing.T, open func(int) Handle) {
		cmd, input := child(t, "exit 3")
		before := open(cmd.Process.Pid)
		input.Close()
		_ = cmd.Wait()
		for _, handle := range []Handle{before, open(cmd.Process.Pid)} {
			if ending, err := handle.Wait(t.Context()); err != nil || ending.Known && ending != Exited(3) {
				t.Errorf("it %v, %v", ending, err)
			}
		}
	})
}

func TestContextEndsAWait(t *testing.T) {
	eachKernel(t, func(t *testing.T, open func(int) Handle) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if ending, err := open(os.Getpid()).Wait(ctx); err == nil {
			t.Errorf("this process %v", ending)
		}
	})
}

func TestDescends(t *testing.T) {
	cmd, _ := child(t, "")
	is := func(want int) func(int) bool { return func(pid int) bool { return pid == want } }
	if pid := cmd.Process.Pid; !Descends(pid, is(pid)) || !Descends(pid, is(os.Getpid())) || Descends(os.Getpid(), is(pid)) {
		t.Error("the child and its parent were confused")
	}
}

func TestALackOfDescriptorsIsNotADeath(t *testing.T) {
	cmd, _ := child(t, "")
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit), unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	dying := Dying(cmd.Process.Pid)
	ending, err := Open(cmd.Process.Pid).Wait(ctx)
	if restored := unix.Setrlimit(unix.RLIMIT_NOFILE, &limit); dying || err == nil || restored != nil {
		t.Errorf("dying: %v; it %v, %v, %v", dying, ending, err, restored)
	}
}
