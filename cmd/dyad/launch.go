package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dyad/catalog/embedded"
	"dyad/internal/settings"
)

const (
	// launchPatience is how long a launch waits for a sign of one more task.
	launchPatience = 30 * time.Second
	// launchQuiet takes its place when nobody says how many tasks there are.
	launchQuiet = 2 * time.Second
)

// A launch has a directory inside the group's, with these files. Each task adds
// a report there.
const (
	launchPattern = "launch-*"
	launcherLog   = "output"
	launcherID    = "launcher.json"
)

// taskReport is what a `dyad step` tells the `dyad start` that launched it.
type taskReport struct {
	outcome
	// Tasks is the size of the launch, if the task knows it.
	Tasks int  `json:"tasks"`
	Done  bool `json:"done"`
}

// launcherProcess lets `dyad stop` find the launcher.
type launcherProcess struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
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
	flags, unlink := []string{"--state-dir=" + env["DYAD_STATE_DIR"]}, func() {}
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

// launchProgress gathers the reports of a launch.
type launchProgress struct {
	dir     string
	reports map[string]taskReport
	// nodes and tasks are how many to expect, or 0 if that is not known.
	nodes, tasks int
	ended        bool
}

// A task that cannot write its report prints it, and the launcher passes that on.
var printedReport = regexp.MustCompile(`dyad: node (\S+): (.+)`)

func (p *launchProgress) await(launcher *os.Process) {
	ended := make(chan struct{})
	go func() {
		_, _ = launcher.Wait()
		close(ended)
	}()
	news, pause := time.Now(), 5*time.Millisecond
	for ; !p.ended; pause = min(pause+time.Millisecond, 200*time.Millisecond) {
		select {
		case <-ended:
			p.ended = true
		case <-time.After(pause):
		}
		if p.read() {
			news = time.Now()
		}
		limit := launchPatience
		switch {
		case p.starting():
			limit += startTime
		case p.complete():
			return
		case len(p.reports) > 0 && p.nodes+p.tasks == 0:
			limit = launchQuiet
		}
		if time.Since(news) > limit {
			return
		}
	}
}

// read reports whether there is news.
func (p *launchProgress) read() (news bool) {
	add := func(key string, r taskReport) {
		if old, known := p.reports[key]; !known || old.Done != r.Done {
			p.reports[key], p.tasks, news = r, max(p.tasks, r.Tasks), true
		}
	}
	files, _ := os.ReadDir(p.dir)
	for _, file := range files {
		var r taskReport
		if name := file.Name(); strings.HasSuffix(name, reportSuffix) && !p.reports[name].Done {
			if text, _ := os.ReadFile(filepath.Join(p.dir, name)); json.Unmarshal(text, &r) == nil {
				add(name, r)
			}
		}
	}
	output, _ := os.ReadFile(filepath.Join(p.dir, launcherLog))
	for i, match := range printedReport.FindAllStringSubmatch(string(output), -1) {
		add(fmt.Sprint(i), taskReport{outcome: outcome{Node: match[1], Error: match[2]}, Done: true})
	}
	return news
}

func (p *launchProgress) starting() bool {
	for _, r := range p.reports {
		if !r.Done {
			return true
		}
	}
	return false
}

func (p *launchProgress) complete() bool {
	nodes := map[string]bool{}
	for _, r := range p.reports {
		nodes[r.Node] = true
	}
	return p.nodes+p.tasks > 0 && len(nodes) >= p.nodes && len(p.reports) >= p.tasks
}

func (p *launchProgress) outcomes() (outcomes []outcome) {
	for _, r := range p.reports {
		if !r.Done {
			r.Error = "the service has not become ready: " + p.lastWords()
		}
		outcomes = append(outcomes, r.outcome)
	}
	return outcomes
}

func (p *launchProgress) lastWords() string {
	log := filepath.Join(p.dir, launcherLog)
	if line := lastLine(log); line != "" {
		return fmt.Sprintf("the launcher says %q: see %s", line, log)
	} else if p.ended {
		return "the launcher ended without a word: it must run the command that follows it, and wait for that"
	}
	return fmt.Sprintf("nothing was heard for %v: see that the launcher can run %s on each node", launchPatience, installed("bin/dyad"))
}

// endLaunches clears away the launches of a group that `dyad stop` has stopped.
// A launcher ends by itself with its services; waiting for that keeps the end
// of a batch script from killing it.
func endLaunches(place settings.Place, stopped bool) {
	entries, _ := os.ReadDir(place.Group + "/dyad")
	host, _ := os.Hostname()
	for _, entry := range entries {
		if ours, _ := filepath.Match(launchPattern, entry.Name()); !ours {
			continue
		}
		dir := filepath.Join(place.Group, "dyad", entry.Name())
		var launcher launcherProcess
		text, _ := os.ReadFile(filepath.Join(dir, launcherID))
		if json.Unmarshal(text, &launcher) == nil && launcher.Host == host {
			// The number may have gone to another process since.
			gone := func() bool {
				arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", launcher.PID))
				return !strings.Contains(string(arguments), dir)
			}
			if !within(stopTime, gone) {
				_ = unix.Kill(-launcher.PID, unix.SIGTERM)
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
