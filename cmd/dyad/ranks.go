package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// runFlux runs a Flux command, whose output is the error if it fails.
func runFlux(args ...string) (string, error) {
	cmd := exec.Command("flux", args...)
	cmd.Env = withoutPreload(os.Environ())
	raw, err := cmd.CombinedOutput()
	output := strings.TrimSpace(string(raw))
	if errors.Is(err, exec.ErrNotFound) {
		return "", errors.New("FLUX_URI is set, but the flux command is not on PATH: add it, or unset FLUX_URI to do without Flux")
	} else if err != nil && output != "" {
		err = errors.New(output)
	}
	return output, err
}

// onEveryRank runs this command on each rank, and repeats what they say once.
func onEveryRank(args ...string) error {
	output, err := runFlux(append([]string{"exec", "--noinput", "--rank=all", "--dir=none", installed("bin/dyad")}, args...)...)
	var lines []string
	for line := range strings.Lines(output) {
		if text, ours := strings.CutPrefix(strings.TrimSpace(line), "dyad: "); ours && !slices.Contains(lines, text) {
			lines = append(lines, text)
		}
	}
	switch {
	case len(lines) == 0:
		return err
	case err != nil:
		return errors.New(lines[0])
	}
	warn("%s", lines[0])
	return nil
}

// loadModule starts this rank's service. Of several that race to, one does,
// and the others wait for it.
func loadModule(place settings.Place, env settings.Env) error {
	turn, err := os.OpenFile(place.StateDir+"/starting", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer turn.Close()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if conn, err := dialOnce(place); err == nil {
			conn.Close()
			return errRunning
		}
		os.Remove(failureFile(place))
		output, err := runFlux("module", "load", installed("lib/dyad.so"), pack(env))
		if err == nil {
			return nil
		}
		// A module that is loaded has a service on its way up or down.
		loaded := strings.Contains(output, "File exists") || strings.Contains(output, "in use")
		if text, readErr := os.ReadFile(failureFile(place)); readErr == nil && !loaded {
			return errors.New(string(text))
		} else if !loaded || time.Since(began) > local.RestartPatience {
			return fmt.Errorf("cannot load the Flux module: %w: see `flux dmesg`", err)
		}
	}
}
