// Package fluxtest starts real Flux instances for tests.
package fluxtest

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const patience = 90 * time.Second

// Instance is a running instance whose brokers are all on this machine.
type Instance struct {
	// Stop shuts the instance down and returns how `flux start` ended. The
	// test's cleanup calls it too.
	Stop func() error

	dir string
}

// Start starts size brokers. Options go to `flux start`.
func Start(t testing.TB, size int, options ...string) *Instance {
	t.Helper()
	if _, err := exec.LookPath("flux"); err != nil {
		t.Skip("the flux command is not installed")
	}
	// The test's own directory may be too long a path for a socket.
	dir, err := os.MkdirTemp("", "flux")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })

	args := append([]string{"start", fmt.Sprint("--test-size=", size), "--test-rundir=" + dir}, options...)
	cmd := exec.Command("flux", append(args, "sh", "-c", "echo ready; exec cat")...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	// The instance lasts as long as this pipe, so it cannot outlive the test.
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	giveUp := func() { _ = cmd.Process.Kill() }
	instance := &Instance{dir: dir, Stop: sync.OnceValue(func() error {
		defer time.AfterFunc(patience, giveUp).Stop()
		lifeline.Close()
		return cmd.Wait()
	})}
	t.Cleanup(func() {
		if err := instance.Stop(); err != nil {
			t.Errorf("the Flux instance ended badly: %v", err)
		}
	})
	defer time.AfterFunc(patience, giveUp).Stop()
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		t.Fatalf("Flux did not start: %q, %v", line, err)
	}
	return instance
}

// Dir is the brokers' working directory.
func (i *Instance) Dir() string { return i.dir }

// URI is the address of a rank's broker.
func (i *Instance) URI(rank int) string {
	return "local://" + filepath.Join(i.dir, fmt.Sprint("local-", rank))
}

// Try runs the flux command on a rank and returns all that it printed.
func (i *Instance) Try(rank int, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "flux", args...)
	cmd.Env = append(os.Environ(), "FLUX_URI="+i.URI(rank))
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// Run is Try for a command that must succeed.
func (i *Instance) Run(t testing.TB, rank int, args ...string) string {
	t.Helper()
	output, err := i.Try(rank, args...)
	if err != nil {
		t.Fatalf("flux %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return output
}
