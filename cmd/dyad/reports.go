package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	// launchPatience is how long a launch waits for a sign of one more task.
	launchPatience = 30 * time.Second
	// launchQuiet replaces launchPatience when the number of tasks is not known.
	launchQuiet = 2 * time.Second
)

// taskReport is what a `dyad step` tells the `dyad start` that launched it.
type taskReport struct {
	outcome
	// Tasks is the size of the launch, if the task knows it.
	Tasks int  `json:"tasks"`
	Done  bool `json:"done"`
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
