package draft

// This file has the events that programs cause.

import (
	"fmt"
	"slices"

	"dyad/internal/disk"
)

func (d *Draft) opened(e *Event) {
	w := d.join(e.PID)
	if w.status != open {
		*w = writer{pid: e.PID}
	}
	opener := !e.How.Inherited
	w.opener, w.recovered = w.opener || opener, false
	w.replaces = w.replaces || e.How.Truncates || e.How.Maps
	d.truncated = d.truncated || e.How.Truncates
	d.mapped = d.mapped || e.How.Maps
	d.coarse = d.coarse || e.How.Unsettled
	if opener || d.mark.Kind == Unmarked {
		d.task = e.Task
	}
	d.recovered, d.reopened = d.recovered && !opener, true
	if opener && e.How.Truncates {
		d.culprits = nil
	}

	switch {
	case d.state == Spoiled && !opener:
		return
	case d.state == Spoiled:
		// This is a rerun, which must change what the failed writer left.
		d.state = Writing
		d.setBroken(e.File)
		w.replaces = e.How.Truncates
	case d.state == Publishing, d.state.held() && !opener:
		// The close still stands, as if this open had come just before it.
		d.cancelPublishing()
		d.state = Closing
		d.probeLater()
	case d.state != Closing:
		d.state = Writing
	}
	d.reason = ""
	d.recordWriters()
}

func (d *Draft) openFailed(e *Event) {
	d.drop(e.PID)
	switch {
	case d.OpenWriters() > 0, d.state == Publishing, d.state.held(), d.state == Unfinished:
	case d.state == Closing:
		d.check()
	case d.state == Spoiled || d.broken != Stamp{} && !e.File.is(d.complete):
		d.leaveBroken(e.File)
	case d.complete != Stamp{}:
		d.check()
	default:
		d.finish(Discard)
	}
}

func (d *Draft) closed(e *Event) {
	if d.recovered && !d.task.Holds || d.mark.Kind == Unmarked && len(d.writers) == 0 {
		d.task = e.Task
	}
	switch {
	case d.writer(e.PID) != nil:
	case d.state == Unfinished:
		// It has not opened the file since the failure, so it wrote beside the one that failed.
		d.state = Spoiled
	default:
		// A writer that was not known may have come after the probe.
		d.cancelPublishing()
	}
	d.recovered = false
	if w := d.join(e.PID); w.status != gaveUp {
		if !e.Prompt {
			d.emptyUntil = d.now + EmptyHold
		}
		d.close(w, e.Dying)
	}
}

// close is for a writer that is done on purpose, and waits to hear the result.
func (d *Draft) close(w *writer, dying []int) {
	if w.status == open && d.reopened {
		// It may have written during the sum, and left the stamp as it was.
		d.cancelPublishing()
	}
	w.status, w.leftComplete, d.rewritten = closed, false, d.rewritten || w.replaces
	// A child that has died did so before this close, whenever the news comes,
	// so it is not the file's last writer.
	d.writers = slices.DeleteFunc(d.writers, func(other writer) bool {
		return other.status == open && !other.opener && slices.Contains(dying, other.pid)
	})
	d.check()
}

func (d *Draft) gaveUp(e *Event) {
	if w := d.join(e.PID); w.status != gaveUp {
		w.status = gaveUp
		d.fail(e.File, culprit{}, fmt.Sprintf("its writer (pid %d) gave it up", e.PID))
	}
}

func (d *Draft) ended(e *Event) {
	found := d.writer(e.PID)
	if found == nil {
		return
	}
	if found.status == open && e.Ending.Clean && (e.Ending.Reported || !found.recovered) {
		d.emptyUntil = 0
		d.close(found, e.Dying)
		d.drop(e.PID)
		return
	}
	w := *found
	d.drop(e.PID)
	last := d.OpenWriters() == 0
	who, reason := culprit{e.PID, e.Ending.Terminated}, fmt.Sprintf("its writer (pid %d) %s", e.PID, e.Ending.Text)
	switch {
	case w.status == open && (w.opener || last && d.state != Publishing):
		d.fail(e.File, who, reason)
	case w.status != closed || !last:
	case d.state == Closing && e.Ending.Failed:
		// A program that DYAD cannot see may still have it open, and has likely failed too.
		if !w.leftComplete || !e.File.is(d.complete) {
			d.fail(e.File, who, reason)
		}
	case d.state == Closing, d.state == HeldEmpty, d.state == Publishing:
		d.emptyUntil = 0
		d.check()
	}
}

func (d *Draft) taskEnded(e *Event) {
	if d.task.ID != e.Task.ID {
		return
	}
	held := d.task.Holds
	d.task, d.emptyUntil = Task{}, 0
	switch {
	case held && !e.Ending.Clean:
		d.complete = Stamp{}
		d.fail(e.File, culprit{}, "its task "+e.Ending.Text)
	case d.closeStands():
		d.check()
	}
}

// closeStands reports whether a close is waiting to be honoured.
func (d *Draft) closeStands() bool {
	return d.state == Closing || d.state == Publishing || d.state.held()
}

func (d *Draft) arrived(e *Event) {
	d.task = e.Task
	d.close(d.join(e.PID), nil)
}

func (d *Draft) moved() {
	d.cancelPublishing()
	if d.mark.Kind != Unmarked {
		d.record(d.mark)
	}
	if d.closeStands() && d.state != Unreadable {
		d.emptyUntil = 0
		d.check()
	}
}

func (d *Draft) touched(e *Event) {
	d.backdated = true
	for _, kept := range []*Stamp{&d.broken, &d.complete} {
		if kept.Inode == e.File.Stamp.Inode && kept.Size == e.File.Stamp.Size && (kept == &d.broken || d.state.held() || d.state == Publishing) {
			*kept = e.File.Stamp
		}
	}
	if d.state == Unreadable || d.state == Publishing {
		d.cancelPublishing()
		d.check()
	}
}

func (d *Draft) approved(e *Event) {
	if d.state == Spoiled {
		d.state = Writing
	}
	d.task, d.broken, d.backdated = e.Task, Stamp{}, true
	d.culprits, d.emptyUntil = nil, 0
	if w := d.writer(e.PID); w != nil && e.File.Writers != disk.SomeWriter {
		w.status = closed
	}
	d.check()
}
