package draft

// This file has what a draft keeps across a restart of the service.

import "slices"

// MarkKind is what a restart must know of a draft.
type MarkKind uint8

// The kinds of mark.
const (
	Unmarked MarkKind = iota
	// Begun: it is being written.
	Begun
	// Failed: a writer failed, and no other is left.
	Failed
	// Complete: it has only to be published, when Task ends if there is one.
	Complete
)

// Mark is what the ledger keeps of a draft.
type Mark struct {
	Kind MarkKind
	Task uint64
	// PID is the one writer of a file that is Begun, unless Details lists them.
	PID int
	Details
}

// Details is the rest of a Mark. It is zero for the usual file, which one
// process has opened and has yet to close.
type Details struct {
	Writers []MarkedWriter `json:"writers,omitempty"`
	// Closed says that a close is waiting to be honoured.
	Closed bool `json:"closed,omitempty"`
	// HeldBy is the task that must exit 0 before the file is published, if any.
	HeldBy uint64 `json:"held_by,omitempty"`
	// Spoiled says that one of its writers has failed.
	Spoiled bool `json:"spoiled,omitempty"`
	// Broken is the file as a failed writer left it, until it has been rewritten.
	Broken Stamp `json:"broken,omitzero"`
}

// MarkedWriter is one of a file's writers.
type MarkedWriter struct {
	PID       int  `json:"pid"`
	Inherited bool `json:"inherited,omitempty"`
	Closed    bool `json:"closed,omitempty"`
}

// Equal reports whether two say the same.
func (a Details) Equal(b Details) bool {
	return slices.Equal(a.Writers, b.Writers) && a.Closed == b.Closed && a.HeldBy == b.HeldBy && a.Spoiled == b.Spoiled && a.Broken == b.Broken
}

// AllWriters returns the writers of a file that is Begun.
func (m Mark) AllWriters() []MarkedWriter {
	if m.Kind == Begun && m.Equal(Details{}) {
		return []MarkedWriter{{PID: m.PID}}
	}
	return m.Writers
}

func (d *Draft) record(mark Mark) {
	d.mark = mark
	d.effects = append(d.effects, Effect{Kind: Record, Mark: mark})
}

// updateMark follows a change of the writers. It waits for a probe or a quick
// sum that is under way, which spares the usual file two writes to the ledger.
func (d *Draft) updateMark() {
	last := len(d.effects) - 1
	if last >= 0 && (d.effects[last].Kind == Probe || d.effects[last].Kind == Publish) {
		return
	}
	switch {
	case d.state == Done || d.mark.Kind == Unmarked:
	case d.state == Publishing || d.state.held():
		d.recordComplete()
	case d.state != Unfinished || d.OpenWriters() > 0:
		d.recordWriters()
	case d.mark.Kind != Failed:
		d.record(Mark{Kind: Failed})
	}
}

// recordComplete marks a file that was found without writers.
func (d *Draft) recordComplete() {
	mark := Mark{Kind: Complete}
	if d.task.Holds {
		mark.Task = d.task.ID
	}
	if len(d.pendingOpeners()) > 0 {
		d.recordWriters()
	} else if d.mark.Kind != Complete || d.mark.Task != mark.Task {
		d.record(mark)
	}
}

// recordWriters marks the file as Begun, by those who write it now.
func (d *Draft) recordWriters() {
	mark := Mark{Kind: Begun, PID: d.mark.PID}
	mark.Spoiled, mark.Closed = d.state == Spoiled, d.state == Closing || d.complete != Stamp{}
	if d.task.Holds {
		mark.HeldBy = d.task.ID
	}
	if !d.rewritten {
		mark.Broken = d.broken
	}
	if len(d.writers) > 0 {
		mark.PID = d.writers[0].pid
	}
	if len(d.writers) != 1 || !d.writers[0].opener || d.writers[0].status != open || !mark.Equal(Details{}) {
		for _, w := range d.writers {
			if w.status != gaveUp {
				mark.Writers = append(mark.Writers, MarkedWriter{w.pid, !w.opener, w.status == closed})
			}
		}
	}
	if d.mark.Kind != Begun || d.mark.PID != mark.PID || !d.mark.Equal(mark.Details) {
		d.record(mark)
	}
}

const failedEarlier = "its writer failed before the service restarted"

// recover publishes nothing. That takes a later Tick, or a writer's close.
func (d *Draft) recover(e *Event) {
	d.mark, d.backdated, d.coarse = e.Mark, true, e.File.Coarse
	switch {
	case e.Mark.Kind == Begun:
		d.recoverWriters(e)
	case e.Mark.Kind != Complete || e.Mark.Task != e.Task.ID:
		d.abandon(e.File, failedEarlier)
	case e.Task.ID == 0:
		d.complete, d.state = e.File.Stamp, Closing
	default:
		d.complete, d.state, d.task = e.File.Stamp, HeldForTask, e.Task
	}
	if d.state == Spoiled || d.broken != (Stamp{}) {
		d.culprits = []culprit{{}}
	}
}

func (d *Draft) recoverWriters(e *Event) {
	d.recovered, d.task, d.broken = true, e.Task, e.Mark.Broken
	if e.Mark.Closed {
		d.state = Closing
	} else if e.Mark.Spoiled {
		d.state, d.reason = Spoiled, failedEarlier
	}
	openerDied := false
	for _, w := range e.Mark.AllWriters() {
		switch {
		case slices.Contains(e.Dying, w.PID):
			openerDied = openerDied || !w.Inherited && !w.Closed
		case w.Closed:
			d.writers = append(d.writers, writer{pid: w.PID, status: closed, recovered: true})
		default:
			d.writers = append(d.writers, writer{pid: w.PID, opener: !w.Inherited, recovered: true})
		}
	}
	// Nobody can tell now how they ended, nor how any writer did that DYAD cannot see.
	if openerDied || len(e.Dying) > 0 && d.OpenWriters() == 0 {
		d.fail(e.File, culprit{}, "its writer ended while the service was down")
	}
}
