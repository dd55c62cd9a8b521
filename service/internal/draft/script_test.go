package draft

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

// TestScripts replays orders of events that have gone wrong. Besides the
// world's own checks, "=> STATE" requires the draft's state after a line.
func TestScripts(t *testing.T) {
	text, err := os.ReadFile("testdata/scripts.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, script := range strings.Split(string(text), "\n== ")[1:] {
		title, lines, _ := strings.Cut(script, "\n")
		t.Run(title, func(t *testing.T) {
			w := newWorld(time.Nanosecond)
			for step := range strings.FieldsFuncSeq(lines, func(r rune) bool { return r == '\n' || r == ',' }) {
				w.check(t, strings.TrimSpace(step))
			}
			if w.quiesce(); len(w.faults) > 0 {
				t.Error(w.faults)
			}
		})
	}
}

func (w *world) check(t *testing.T, step string) {
	step, state, _ := strings.Cut(step, " => ")
	words := strings.SplitN(step, " ", 3)
	switch {
	case step == "published" || step == "unpublished":
		if w.isPublished() != (step == "published") {
			t.Fatalf("it is not %s after %q", step, w.log)
		}
	case len(words) == 3 && words[1] == "hears":
		pid, _ := strconv.Atoi(words[0])
		if got := w.processes[pid].answer; !strings.Contains(got, words[2]) && (got != "" || words[2] != "nothing") {
			t.Fatalf("%d hears %q after %q", pid, got, w.log)
		}
	case !w.do(step):
		t.Fatalf("%q is not possible after %q", step, w.log)
	case state != "" && w.state() != state:
		t.Fatalf("it is %s after %q", w.state(), w.log)
	}
}
