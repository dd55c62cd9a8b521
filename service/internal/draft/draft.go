// Package draft decides when a file that is being written is published. It is
// a state machine: [Draft.Step] takes an [Event] and returns the [Effect]s to
// carry out. It has no disk, clock, process or lock of its own, so a test can
// put the events in any order.
//
// A file is published when a writer has closed it on purpose and no writer is
// left. Programs report their opens and closes, but not all of them do, so the
// kernel has the last word: after a close the file is probed, and probed again
// from time to time while something still has it open.
//
//	Writing ── close ──▶ Closing ── no writer ──▶ Publishing ── stored ──▶ Done
//	   │                  ▲   │
//	   │                  │   └──▶ HeldEmpty, HeldForTask, Unreadable
//	   │                  └─────────┘ a second passes, the task ends, a chmod
//	   ├── a writer fails while others write on ──▶ Spoiled
//	   │                                               │ the others finish
//	   └── the last writer fails ──▶ Unfinished ◀──────┘
//
// A new open leads from any state back to Writing, or to Closing if a close is
// still to be honoured.
//
// A close is answered with success only when the file is stored, is held, or
// still has another writer. In the last two cases it is published later, unless
// a writer that changed it, or its task, fails first.
package draft

import (
	"slices"
	"time"
)

// State is where a draft is in its life.
type State uint8

// The states.
const (
	// Writing: it has writers, and no close is waiting to be honoured.
	Writing State = iota
	// Closing: a writer has closed it, and others may still have it open.
	Closing
	// Publishing: it had no writer left, and is being summed and stored.
	Publishing
	// HeldEmpty: it is complete but empty, and some libraries reopen such a file.
	HeldEmpty
	// HeldForTask: it is complete, and waits for its task to exit 0.
	HeldForTask
	// Unreadable: it is complete, but the service may not read it.
	Unreadable
	// Spoiled: a writer failed while others write on. It will end Unfinished.
	Spoiled
	// Unfinished: a writer failed. Only a new writer can complete it.
	Unfinished
	// Done: it is published, unchanged or gone. The draft takes no more events.
	Done
)

func (s State) String() string {
	return [...]string{"Writing", "Closing", "Publishing", "HeldEmpty", "HeldForTask", "Unreadable", "Spoiled", "Unfinished", "Done"}[s]
}

func (s State) held() bool { return s == HeldEmpty || s == HeldForTask || s == Unreadable }

const (
	// EmptyHold is how long an empty file is held.
	EmptyHold = time.Second
	// forkGrace is how long a close waits for a child that has the file open
	// between its fork and its exec.
	forkGrace = 8 * time.Millisecond
	// dyingGrace is how long a close waits to learn how another writer has
	// ended. A large process takes a while to free its memory.
	dyingGrace = 5 * time.Second
	// longestPause bounds the time between two probes.
	longestPause = 250 * time.Millisecond
)

type status uint8

const (
	open status = iota
	closed
	gaveUp
)

// writer is one process's part in a draft.
type writer struct {
	pid    int
	status status
	// opener is false for a process that only inherited the file.
	opener bool
	// replaces says that it truncates or maps the file.
	replaces bool
	// recovered marks a pid from the ledger, which may be another process's now.
	recovered bool
	// leftComplete says that the file was found without writers after its close,
	// so it has left no child writing.
	leftComplete bool
}

// culprit is a writer that has failed. The zero culprit is any other cause.
type culprit struct {
	pid        int
	terminated bool
}

// Draft is one file that is being written, or that was and is not published.
// The zero Draft is ready for its first event.
type Draft struct {
	state   State
	writers []writer
	task    Task
	// mark is what the ledger was last told.
	mark Mark

	// These say why the file's stamp cannot show whether it has changed: an open
	// is about to truncate it, it is mapped, its times are too coarse, or they
	// may have been set back.
	truncated, mapped, coarse, backdated bool

	// complete is the file as it was when last found closed and without writers.
	// reopened says that a writer has come since.
	complete Stamp
	reopened bool
	// broken is the file as a failed writer left it, which is never published.
	// rewritten says that a writer has replaced those bytes since.
	broken    Stamp
	rewritten bool
	// brokenBy is the reason for which it was last left Unfinished.
	brokenBy string
	// culprits are those who have left it broken since it was last truncated.
	culprits []culprit
	// reason says why the file is not published, in the states that need help.
	reason string
	// recovered says that the draft was rebuilt from the ledger, and that no
	// writer has opened or closed the file since.
	recovered bool

	// owesAnswer says that a program waits for an Answer.
	owesAnswer           bool
	closedAt, emptyUntil time.Duration
	pause                time.Duration

	// now and effects last for one Step.
	now     time.Duration
	effects []Effect
}

// Step applies an event at a time of a clock that nobody sets, and appends what
// is to be done, in order, to effects.
func (d *Draft) Step(now time.Duration, e *Event, effects []Effect) []Effect {
	if d.state == Done {
		return effects
	}
	d.now, d.effects = now, effects
	switch e.Kind {
	case Opened:
		d.opened(e)
	case OpenFailed:
		d.openFailed(e)
	case Closed:
		d.closed(e)
	case GaveUp:
		d.gaveUp(e)
	case Ended:
		d.ended(e)
	case TaskEnded:
		d.taskEnded(e)
	case Arrived:
		d.arrived(e)
	case Moved:
		d.moved()
	case Touched:
		d.touched(e)
	case Removed:
		d.finish(Forget)
	case Approved:
		d.approved(e)
	case PublishedByHand:
		d.cancelPublishing()
		d.published()
	case Recovered:
		d.recover(e)
	case Tick:
		d.tick()
	case Probed:
		d.probed(e)
	case Summing:
		d.recordComplete()
	case Stored:
		d.stored(e)
	}
	if e.Kind != Recovered {
		d.updateMark()
	}
	effects, d.effects = d.effects, nil
	return effects
}

// State returns the draft's state.
func (d *Draft) State() State { return d.state }

// Task returns the task that the file was last opened in.
func (d *Draft) Task() Task { return d.task }

// OwesAnswer reports whether an Answer is still to come.
func (d *Draft) OwesAnswer() bool { return d.owesAnswer }

// Reason says why the file will not be published without help, or is empty.
func (d *Draft) Reason() string { return d.reason }

// CountsAsChanged reports whether readers must take the file for changed,
// whatever its stamp says.
func (d *Draft) CountsAsChanged() bool { return d.truncated || d.coarse }

// Mapped reports whether the file may change through a mapping.
func (d *Draft) Mapped() bool { return d.mapped }

// InProgress reports whether the file may yet be published without a new writer.
func (d *Draft) InProgress() bool { return d.state != Unfinished && d.state != Unreadable }

// IsUnreadable reports whether the file is complete, and waits for a chmod.
func (d *Draft) IsUnreadable() bool { return d.state == Unreadable }

// Held reports whether the file is complete but not published.
func (d *Draft) Held() bool { return d.state.held() }

// IsLeftAs reports whether a file is the one that a failed writer left.
func (d *Draft) IsLeftAs(f File) bool { return f.is(d.broken) }

// OnlyTerminated reports whether all that broke the file is that writers were
// ended by SIGTERM. Where the kernel did not say how one ended, its parent may have.
func (d *Draft) OnlyTerminated(byParent func(pid int) bool) bool {
	other := func(c culprit) bool { return !c.terminated && (c.pid == 0 || !byParent(c.pid)) }
	return len(d.culprits) > 0 && !slices.ContainsFunc(d.culprits, other)
}

// Includes reports whether a process has written the file and not given it up.
func (d *Draft) Includes(pid int) bool {
	w := d.writer(pid)
	return w != nil && w.status != gaveUp
}

// Writers visits each process whose end the draft must hear of.
func (d *Draft) Writers(yield func(pid int, open bool) bool) {
	for _, w := range d.writers {
		if !yield(w.pid, w.status == open) {
			return
		}
	}
}

// OpenWriters counts the processes that have not closed the file.
func (d *Draft) OpenWriters() (n int) {
	for _, w := range d.writers {
		if w.status == open {
			n++
		}
	}
	return n
}

func (d *Draft) writer(pid int) *writer {
	for i := range d.writers {
		if d.writers[i].pid == pid {
			return &d.writers[i]
		}
	}
	return nil
}

// join returns a process's writer, adding one if needed.
func (d *Draft) join(pid int) *writer {
	if w := d.writer(pid); w != nil {
		return w
	}
	d.writers = append(d.writers, writer{pid: pid})
	return &d.writers[len(d.writers)-1]
}

func (d *Draft) drop(pid int) {
	d.writers = slices.DeleteFunc(d.writers, func(w writer) bool { return w.pid == pid })
}

func (d *Draft) do(kind EffectKind) { d.effects = append(d.effects, Effect{Kind: kind}) }

// answer ends the wait of every program that waits for the draft.
func (d *Draft) answer(err error) {
	if d.owesAnswer || err != nil {
		d.owesAnswer = false
		d.effects = append(d.effects, Effect{Kind: Answer, Err: err})
	}
}

// finish ends the draft with Discard, Forget or PublishLink.
func (d *Draft) finish(how EffectKind) {
	d.cancelPublishing()
	d.state, d.writers, d.task, d.reason = Done, nil, Task{}, ""
	d.do(how)
	d.answer(nil)
}
