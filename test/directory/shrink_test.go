package directory

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"
)

var modelShrink = flag.Duration("model.shrink", 30*time.Second, "how long to look for a shorter sequence after a mismatch")

// report shows the last step, and the latest before it that touched related names.
func (tr *trial) report() string {
	last := tr.steps[len(tr.steps)-1]
	names := last.names()
	var lines []string
	for i, s := range slices.Backward(tr.steps) {
		related := slices.ContainsFunc(s.names(), func(a string) bool {
			return slices.ContainsFunc(names, func(b string) bool {
				return b == "." || strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b, a+"/")
			})
		})
		if !related || len(lines) == 25 || len(lines) > 0 && s.want.errno != 0 {
			continue
		}
		// What is here now may have come from the other name.
		if s.hasTwoPaths() {
			names = append(names, s.names()...)
		}
		lines = append(lines, fmt.Sprintf("%4d %v\n", i+1, s))
	}
	slices.Reverse(lines)
	return strings.Join(lines, "") + "but the last gave " + tr.mismatch
}

func (s step) names() []string {
	if s.hasTwoPaths() {
		return []string{s.path, s.other}
	}
	return []string{s.path}
}

// shrink drops ever smaller runs of a failed trial's steps while it still fails, and logs what is left.
func (c *comparison) shrink(failed *trial) {
	deadline, tries := time.Now().Add(*modelShrink), 0
	best, broken := failed, failed.broken
	attempt := func(steps []step) {
		tries++
		tr := c.replay(fmt.Sprint("try", tries), steps)
		if broken = tr.broken; tr.mismatch != "" {
			best = tr
		}
	}
	// What changed nothing is the likeliest to go.
	for _, idle := range []func(step) bool{func(s step) bool { return s.want.errno != 0 }, step.onlyLooks} {
		if last := len(best.steps) - 1; !broken {
			attempt(append(slices.DeleteFunc(slices.Clone(best.steps[:last]), idle), best.steps[last]))
		}
	}
	for size := len(best.steps) / 2; size > 0 && !broken && time.Now().Before(deadline); {
		before := len(best.steps)
		for end := before - 1; end > 0 && !broken && time.Now().Before(deadline); end -= size {
			end = min(end, len(best.steps)-1)
			attempt(slices.Concat(best.steps[:max(0, end-size)], best.steps[end:]))
		}
		if size > 1 || len(best.steps) == before {
			size = min(size, len(best.steps)) / 2
		}
	}
	if best == failed {
		c.t.Log("no shorter sequence fails in a new subdirectory")
		return
	} else if len(best.steps) > 60 {
		c.t.Logf("a sequence of %d steps fails too; a longer -model.shrink may find one to print", len(best.steps))
		return
	}
	var text strings.Builder
	for _, s := range best.steps {
		fmt.Fprintln(&text, s)
	}
	c.t.Logf("the shortest sequence found, in the new directory %s:\n%sbut the last gave %s", best.dir, &text, best.mismatch)
}

// replay takes steps in a new directory, up to the first mismatch.
func (c *comparison) replay(dir string, steps []step) *trial {
	tr := &trial{comparison: c, dir: dir, patience: 300 * time.Millisecond}
	if !tr.take(step{operation: operation{verb: "mkdir", path: "."}}) {
		return &trial{broken: true}
	}
	tr.steps = nil
	for _, s := range steps {
		if !tr.escapes(s.operation) && !tr.take(s) {
			break
		}
	}
	return tr
}
