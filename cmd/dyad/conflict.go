package main

// A close fails with ESTALE if another node has changed the file meanwhile, but
// shells and others ignore that. So the process leaves a marker, which `dyad run`
// looks for at its end: here for a task, and else in the preload of the command
// that it has become. See bindings/stub/conflict.c.

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"

	"dyad/internal/proc"
	"dyad/internal/settings"
)

const (
	// runVariable has a line "PID MARKER" for each `dyad run` above a process, from the nearest on.
	runVariable = "DYAD_RUN"
	// maxRuns keeps it short in a chain of jobs that each submit the next.
	maxRuns = 8
)

// conflictMarker is the path of a file that holds the path of the first file in conflict.
type conflictMarker string

func runsAbove() []string {
	return strings.FieldsFunc(os.Getenv(runVariable), func(r rune) bool { return r == '\n' })
}

func (n *node) exportConflictMarker() conflictMarker {
	place, err := settings.Locate(n.env)
	if err != nil || strings.Contains(place.StateDir, "\n") {
		return ""
	}
	marker := fmt.Sprintf("%s/conflict-%x", place.StateDir, rand.Uint64())
	runs := append([]string{fmt.Sprintf("%d %s", os.Getpid(), marker)}, runsAbove()...)
	os.Setenv(runVariable, strings.Join(runs[:min(len(runs), maxRuns)], "\n"))
	return conflictMarker(marker)
}

// take removes the marker, if there is one, and returns the line to print.
func (m conflictMarker) take() (line string, found bool) {
	path, err := os.ReadFile(string(m))
	if err != nil {
		return "", false
	}
	os.Remove(string(m))
	return cmp.Or(string(path), "a file") + ": the command has failed, since another node's change came first and " +
		"its own was not published: see `dyad status`, and run it again", true
}

// withHiddenFailures returns the status of a command that may have ignored a refused close or a failed stream.
func (n *node) withHiddenFailures(ctx context.Context, marker conflictMarker, status syscall.WaitStatus) syscall.WaitStatus {
	if line, found := marker.take(); found && status == 0 {
		warn("%s", line)
		status = proc.Exited(1).Status
	}
	if err := n.StreamFailure(ctx, string(marker)); err != nil {
		warn("%v", err)
		status = cmp.Or(status, proc.Exited(1).Status)
	}
	return status
}

// noteConflict leaves a marker for each `dyad run` above this process.
func noteConflict() {
	for _, marker := range settings.Runs(os.Getenv(runVariable)) {
		if file, err := os.OpenFile(marker, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			file.Close()
		}
	}
}
