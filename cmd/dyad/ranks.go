package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// The lines of `flux exec --label-io`: a rank's output, and Flux's own message about a rank.
var (
	rankOutput  = regexp.MustCompile(`^(\d+): (.*)`)
	rankFailure = regexp.MustCompile(`^(?:flux-exec: Error: )?rank (\d+): (.*)`)
)

// onEveryRank runs this command on each rank that is up. ifDown is the warning for the others.
func onEveryRank(b broker, ifDown string, args ...string) ([]outcome, error) {
	self := installed("bin/dyad")
	output, err := b.run(append([]string{"exec", "--noinput", "--label-io", "--rank=all", "--dir=none", self}, args...)...)
	ranks, explained := map[string]outcome{}, false
	for line := range strings.Lines(output) {
		if match := rankFailure.FindStringSubmatch(line); match != nil {
			result := outcome{Node: match[1]}
			switch {
			case strings.HasSuffix(match[2], "No route to host"):
				result.Warnings = []string{ifDown}
			case strings.HasSuffix(match[2], "not allowed on rank 0"):
				result.Error = "this Flux takes commands for rank 0 only from there: run this on rank 0"
			default:
				result.Error = "cannot run " + match[2] + ": install DYAD where every node sees it"
			}
			ranks[match[1]], explained = result, true
		} else if match := rankOutput.FindStringSubmatch(line); match != nil {
			result := ranks[match[1]]
			result.Node = match[1]
			if text, ours := strings.CutPrefix(match[2], "dyad: "); ours && strings.HasPrefix(text, warningMark) {
				result.Warnings = append(result.Warnings, strings.TrimPrefix(text, warningMark))
			} else if ours {
				result.Error, explained = cmp.Or(result.Error, text), true
			}
			ranks[match[1]] = result
		}
	}
	if explained {
		err = nil
	}
	return slices.Collect(maps.Values(ranks)), err
}

func startEveryRank(b broker, env settings.Env) error {
	delete(env, "DYAD_NODE")
	packed := pack(env)
	// A group that is running keeps its settings.
	place, err := b.localPlace(env)
	isNew := err == nil && !place.Borrowed() && !isRunning(place) || b.savedSettings() == ""
	if isNew {
		if _, err := b.run("kvs", "put", "--namespace=primary", settingsKey+"="+strings.TrimPrefix(packed, "--settings=")); err != nil {
			return fmt.Errorf("cannot write to the Flux KVS: %w", err)
		}
	}
	outcomes, err := onEveryRank(b, "the broker is down; once it is up, its first program starts its service", "start", "--here", packed)
	if err = cmp.Or(report(outcomes, b.describe), err); err != nil && isNew {
		if roster, err := b.run("kvs", "ls", "--namespace=primary", rosterKey); err != nil || roster == "" {
			b.forgetSettings()
		}
	}
	return err
}

func (b broker) forgetSettings() {
	_, _ = b.run("kvs", "unlink", "--force", "--namespace=primary", settingsKey)
}

func stopEveryRank(uri string) error {
	b, err := askBroker(uri)
	if err != nil {
		return err
	}
	if owner := b.groupBroker(); owner.uri != b.uri {
		warn("this instance uses the services of an enclosing one, which go on: stop those with FLUX_URI=%s", owner.uri)
	}
	b.forgetSettings()
	outcomes, err := onEveryRank(b, "the broker is down, and its service with it", "stop", "--here", "--of-group")
	return cmp.Or(report(outcomes, b.describe), err)
}

// runOnLeader runs this command line on rank 0 of an instance that is far away.
func runOnLeader(uri string) error {
	if _, err := askBroker(uri); err != nil {
		return err
	}
	flux, err := exec.LookPath("flux")
	if err != nil {
		return err
	}
	args := []string{"flux", "exec", "--noinput", "--rank=0", "--dir=none", installed("bin/dyad")}
	return syscall.Exec(flux, append(args, os.Args[1:]...), withoutPreload(os.Environ()))
}

// loadModule starts this rank's service. Of several that race to, one does,
// and the others wait for it.
func loadModule(place settings.Place, env settings.Env, flags ...string) error {
	turn, err := os.OpenFile(place.StateDir+"/starting", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer turn.Close()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	for began := time.Now(); !isRunning(place); time.Sleep(50 * time.Millisecond) {
		os.Remove(failureFile(place))
		output, err := broker{uri: place.FluxURI}.run(append([]string{"module", "load", installed("lib/dyad.so"), pack(env)}, flags...)...)
		if err == nil {
			return nil
		}
		// A module that is loaded has a service on its way up or down.
		loaded := strings.Contains(output, "File exists") || strings.Contains(output, "in use")
		err = fmt.Errorf("cannot load the Flux module: %w: see `flux dmesg`", err)
		switch text, readErr := os.ReadFile(failureFile(place)); {
		case readErr == nil && !loaded:
			return errors.New(string(text))
		case strings.Contains(output, "Connection reset"):
			return silentDeath{err}
		case !loaded || time.Since(began) > local.RestartPatience:
			return err
		}
	}
	return errRunning
}

func unloadModule(place settings.Place) error {
	_, err := broker{uri: place.FluxURI}.run("module", "remove", "--force", "dyad")
	if place.Borrowed() {
		return errors.Join(err, os.Remove(place.StateDir))
	}
	return errors.Join(err, stopHere(place))
}
