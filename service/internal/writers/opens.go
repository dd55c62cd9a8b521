package writers

// A process is one writer, however many of its threads have the file open. One
// thread's close may overtake another's open, which the process then knows
// nothing of yet. Such a close must not end the process's part in the draft.

import (
	"slices"

	"dyad/service/internal/draft"
)

// maxOpens bounds what is kept of a file that is opened again and again while it stays open.
const maxOpens = 1024

// opening is an open that has been answered, by the stamp that its process gave it.
type opening struct {
	pid   int
	stamp uint64
	// followsClose says that a close has been left to this open's own.
	followsClose bool
}

func (t *tracked) noteOpening(p Program) {
	if p.Stamp == 0 {
		return
	} else if len(t.openings) == maxOpens {
		t.openings = slices.Delete(t.openings, 0, maxOpens/2)
	}
	t.openings = append(t.openings, opening{pid: p.PID, stamp: p.Stamp})
}

// leaveToLaterOpen reports whether a process has an open that its release does
// not cover, and otherwise whether that release stands for an earlier close too.
func (t *tracked) leaveToLaterOpen(p Program, closes bool) (left, closed bool) {
	t.openings = slices.DeleteFunc(t.openings, func(o opening) bool {
		covered := o.pid == p.PID && (p.Stamp == 0 || o.stamp < p.Stamp && !slices.Contains(p.Opening, o.stamp))
		closes = closes || covered && o.followsClose
		return covered
	})
	for i := range t.openings {
		if o := &t.openings[i]; o.pid == p.PID {
			left, o.followsClose = true, o.followsClose || closes
		}
	}
	return left, closes
}

func (t *tracked) closing(p Program) draft.Event {
	t.fsync = t.fsync || p.Fsync
	return draft.Event{Kind: draft.Closed, PID: p.PID, Task: t.writers.joinTask(t, p), Dying: t.dying(p.PID), Prompt: t.writers.posix(p)}
}
