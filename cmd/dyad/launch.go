package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"dyad/catalog/embedded"
	"dyad/internal/settings"
)

// A launch has a directory inside the group's, with these files. Each task adds
// a report there.
const (
	launchPattern = "launch-*"
	launcherLog   = "output"
	launcherID    = "launcher.json"
)

// launcherProcess lets `dyad stop` find the launcher.
type launcherProcess struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
}

// launcherOf also reports whether the launcher runs on this machine.
func launcherOf(dir string) (launcher launcherProcess, here bool) {
	text, _ := os.ReadFile(filepath.Join(dir, launcherID))
	host, _ := os.Hostname()
	_ = json.Unmarshal(text, &launcher)
	return launcher, launcher.Host == host
}

// launch starts `dyad step` on every node, through a launcher that stays
// behind for as long as the services run, and waits for the nodes' reports.
func launch(env settings.Env, place settings.Place, launcher string) (err error) {
	if env["DYAD_NODE"] != "" {
		return errors.New("DYAD_NODE would give every node the same name: unset it")
	}
	wholeJob := launcher == ""
	if wholeJob {
		if launcher, err = schedulerLauncher(env); err != nil {
			return err
		}
	}
	flags, unlink := []string{"--state-dir=" + place.Base()}, func() {}
	named := env["DYAD_GROUP"] != ""
	if !named {
		if place.Group, err = jobGroup(env); err != nil {
			return err
		}
	}
	if _, err := embedded.OpenGroup(place.Group, true); err != nil {
		return fmt.Errorf("%w: set DYAD_GROUP to a directory that all nodes see", err)
	}
	if !named {
		flags = append(flags, "--job="+env.JobID())
		if isNew, err := linkJob(place, env.JobID()); err != nil {
			return err
		} else if isNew {
			unlink = func() { os.Remove(place.LinkOfJob(env.JobID())) }
		}
	}
	dir, err := os.MkdirTemp(place.Group+"/dyad", launchPattern)
	if err != nil {
		return err
	}
	process, err := runLauncher(launcher, dir, append(flags, pack(env), dir))
	if err != nil {
		return err
	}
	progress := launchProgress{dir: dir, reports: map[string]taskReport{}}
	if wholeJob {
		progress.nodes = allocationSize(env)
	}
	progress.await(process)
	outcomes := progress.outcomes()
	if !slices.ContainsFunc(outcomes, func(o outcome) bool { return o.Error == "" }) {
		_ = syscall.Kill(-process.Pid, syscall.SIGTERM)
		unlink()
	}
	if len(outcomes) == 0 {
		return fmt.Errorf("%s started no service: %s", strings.Fields(launcher)[0], progress.lastWords())
	}
	if !progress.complete() && max(progress.tasks, progress.nodes) > 0 {
		cause := "no service has started: " + progress.lastWords()
		if !wholeJob {
			return cmp.Or(report(outcomes, nil), fmt.Errorf("on %d of %d tasks, %s", progress.tasks-len(progress.reports), progress.tasks, cause))
		}
		for _, host := range allocationHosts(env) {
			if !slices.ContainsFunc(outcomes, func(o outcome) bool { return shortName(o.Node) == shortName(host) }) {
				outcomes = append(outcomes, outcome{Node: host, Error: cause})
			}
		}
	}
	return report(outcomes, nil)
}

func shortName(host string) string {
	name, _, _ := strings.Cut(host, ".")
	return name
}

// runLauncher gives the user's command to a shell, as make does, and DYAD's
// own arguments to that command untouched.
func runLauncher(launcher, dir string, args []string) (*os.Process, error) {
	log, err := appendTo(filepath.Join(dir, launcherLog))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("/bin/sh", slices.Concat([]string{"-c", launcher + ` "$@"`, "sh", installed("bin/dyad"), "step"}, args)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := startDetached(cmd); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	id, _ := json.Marshal(launcherProcess{host, cmd.Process.Pid})
	return cmd.Process, os.WriteFile(filepath.Join(dir, launcherID), id, 0o600)
}

// endLaunches clears away the launches of a group that `dyad stop` has stopped.
// A launcher ends by itself with its services; waiting for that keeps the end
// of a batch script from killing it.
func endLaunches(place settings.Place, stopped bool) {
	entries, _ := os.ReadDir(place.Group + "/dyad")
	for _, entry := range entries {
		if ours, _ := filepath.Match(launchPattern, entry.Name()); !ours {
			continue
		}
		dir := filepath.Join(place.Group, "dyad", entry.Name())
		if launcher, here := launcherOf(dir); here {
			// Another process may have been given that pid since.
			gone := func() bool {
				arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", launcher.PID))
				return !strings.Contains(string(arguments), dir)
			}
			if !within(stopTime, gone) {
				_ = syscall.Kill(-launcher.PID, syscall.SIGTERM)
				within(stopTime, gone)
			}
		}
		if stopped {
			os.RemoveAll(dir)
		}
	}
	if place.JobLink == place.LinkOfJob("") {
		os.Remove(place.JobLink)
	}
}
