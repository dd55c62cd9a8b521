// Package proctest freezes the processes of a test.
package proctest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

var halted = regexp.MustCompile(`State:\t[TtZX]`)

// Freeze sends SIGSTOP, and returns once every thread has stopped. On a busy
// machine, a process goes on answering for milliseconds after the signal is sent.
func Freeze(pid int) error {
	if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
		return err
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		if !slices.ContainsFunc(threads, running) {
			return nil
		}
	}
	return fmt.Errorf("process %d has not stopped within a minute", pid)
}

func running(thread string) bool {
	status, err := os.ReadFile(thread)
	return err == nil && !halted.Match(status)
}
