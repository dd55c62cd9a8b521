package draft

// This file decides what becomes of a file once a writer is done with it.

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"dyad/internal/disk"
)

var errStillDying = errors.New("another process that was writing it is taking long to end: see `dyad status`")

// check starts to find out whether the file can be published, and owes an Answer.
func (d *Draft) check() {
	d.owesAnswer, d.closedAt, d.pause = true, d.now, 0
	switch d.state {
	case Publishing:
		return
	case Spoiled:
		d.answer(NotPublished{d.reason})
	default:
		d.state = Closing
	}
	d.do(Probe)
}

func (d *Draft) tick() {
	if d.state == HeldEmpty {
		d.state = Closing
	}
	if d.state == Closing || d.state == Spoiled {
		d.do(Probe)
	}
}

func (d *Draft) setTimer(delay time.Duration) {
	d.effects = append(d.effects, Effect{Kind: SetTimer, Delay: delay})
}

func (d *Draft) probeLater() {
	d.pause = min(2*d.pause+time.Millisecond, longestPause)
	d.setTimer(d.pause)
}

func (d *Draft) cancelPublishing() {
	if d.state == Publishing {
		d.state = Closing
		d.do(CancelPublish)
	}
}

func (d *Draft) probed(e *Event) {
	writers := d.OpenWriters()
	switch {
	case e.Err != nil:
		d.cannotRead(e)
	case e.File.Type == Link:
		d.finish(PublishLink)
	case e.File.Type == Absent && writers > 0:
		// It was renamed, which is yet to be reported, or a writer is about to make it.
		d.leaveToOthers()
	case e.File.Type != Regular:
		d.finish(Discard)
	case d.stillOpen(e.File) && writers == 0 && d.now < d.closedAt+forkGrace && d.owesAnswer:
		d.setTimer(time.Millisecond)
	case d.stillOpen(e.File):
		d.leaveToOthers()
	case len(e.Dying) > 0:
		// A dying process closes its files before anyone hears how it ended.
		if d.now > d.closedAt+dyingGrace && d.owesAnswer {
			d.answer(errStillDying)
		}
		d.probeLater()
	case writers > 0 && !e.File.Settled && !e.File.Coarse:
		// Within this tick, a writer that has yet to open it could change it unnoticed.
		d.probeLater()
	default:
		d.decide(e.File)
	}
}

func (d *Draft) stillOpen(f File) bool {
	if f.Writers == disk.WritersUnknown || f.Writers == disk.NoDescriptor && d.mapped {
		return d.OpenWriters() > 0
	}
	return f.Writers == disk.SomeWriter
}

// leaveToOthers answers a close that was not the file's last.
func (d *Draft) leaveToOthers() {
	if d.state != Spoiled {
		d.reason = ""
		d.recordWriters()
	}
	d.answer(nil)
	d.probeLater()
}

func (d *Draft) cannotRead(e *Event) {
	switch {
	case e.Transient || d.OpenWriters() > 0:
		// An earlier close may have been answered with success, so this goes on.
		if d.state != Spoiled {
			d.reason = e.Err.Error()
			d.recordWriters()
		}
		if d.owesAnswer {
			d.answer(e.Err)
		}
		d.setTimer(longestPause)
	case d.isBroken(e.File):
		d.leaveBroken(e.File)
	default:
		d.hold(Unreadable, e.File)
		d.reason = e.Err.Error()
		d.answer(e.Err)
		d.do(Wake)
	}
}

func (d *Draft) isBroken(f File) bool { return d.state == Spoiled || f.is(d.broken) && !d.rewritten }

// decide is for a file that has no writer.
func (d *Draft) decide(f File) {
	switch {
	case d.isBroken(f):
		d.leaveBroken(f)
	case f.Unchanged && !d.mustSum():
		d.published()
	case d.task.Holds:
		d.hold(HeldForTask, f)
		d.answer(nil)
	case f.Stamp.Size == 0 && d.now < d.emptyUntil:
		d.hold(HeldEmpty, f)
		d.answer(nil)
		d.setTimer(d.emptyUntil - d.now)
	default:
		d.setComplete(Publishing, f)
		d.effects = append(d.effects, Effect{Kind: Publish, MustSum: d.mustSum()})
	}
}

func (d *Draft) mustSum() bool { return d.truncated || d.mapped || d.coarse || d.backdated }

func (d *Draft) setComplete(state State, f File) {
	d.state, d.complete, d.reason = state, f.Stamp, ""
	for i := range d.writers {
		d.writers[i].leftComplete = d.writers[i].status == closed
	}
	// Whole seconds are too long to wait out, and come again if the clock is set back.
	d.reopened = f.Coarse && len(d.pendingOpeners()) > 0
	d.coarse = d.coarse || d.reopened
}

func (d *Draft) hold(state State, f File) {
	d.setComplete(state, f)
	d.recordComplete()
}

func (d *Draft) stored(e *Event) {
	d.state = Closing
	switch {
	case e.Changed:
		d.probeLater()
	case e.Err != nil:
		d.cannotRead(e)
	default:
		d.published()
	}
}

// pendingOpeners returns, for a file without writers, the processes that have
// asked to open it and have yet to.
func (d *Draft) pendingOpeners() (pending []writer) {
	for _, w := range d.writers {
		if w.opener && w.status == open {
			pending = append(pending, w)
		}
	}
	return pending
}

// published ends a draft that has nothing left to publish, unless the file is
// about to be opened again.
func (d *Draft) published() {
	pending := d.pendingOpeners()
	if len(pending) == 0 {
		d.finish(Discard)
		return
	}
	*d = Draft{writers: pending, task: d.task, coarse: d.coarse && d.reopened, owesAnswer: d.owesAnswer, now: d.now, effects: d.effects}
	d.recordWriters()
	d.do(Wake)
	d.answer(nil)
}

// fail keeps what a writer has left from being published.
func (d *Draft) fail(f File, who culprit, reason string) {
	hidden := d.mapped || d.coarse
	harmless := f.is(d.complete) && d.state != Spoiled && (!hidden || !d.reopened)
	if !harmless {
		d.blame(f, who)
	}
	switch {
	case harmless:
		// It changed nothing, so the earlier close stands.
		if d.state == Writing && d.OpenWriters() == 0 || d.state == Closing {
			d.check()
		}
	case d.OpenWriters() == 0:
		d.abandon(f, reason)
	case d.state != Spoiled && (!f.Matches || d.truncated || hidden):
		d.cancelPublishing()
		d.state, d.reason, d.complete = Spoiled, reason, Stamp{}
		d.recordWriters()
		if d.owesAnswer {
			d.answer(NotPublished{reason})
		}
		d.probeLater()
	}
}

func (d *Draft) blame(f File, who culprit) {
	if len(d.culprits) == 0 && d.isBroken(f) {
		// It died before it could truncate what another had left.
		who = culprit{}
	}
	if !slices.Contains(d.culprits, who) {
		d.culprits = append(d.culprits, who)
	}
}

func (d *Draft) setBroken(f File) {
	d.broken, d.rewritten = f.Stamp, false
	for i := range d.writers {
		d.writers[i].replaces = false
	}
}

// leaveBroken abandons a file for the failure that broke it earlier.
func (d *Draft) leaveBroken(f File) {
	d.abandon(f, cmp.Or(d.brokenBy, "its writer did not finish it"))
}

// abandon leaves a file that has no writer unfinished, if it was changed.
func (d *Draft) abandon(f File, reason string) {
	if f.Type == Absent || f.Matches && !d.mapped && !d.coarse {
		d.cancelPublishing()
		d.published()
		return
	}
	d.cancelPublishing()
	if d.state != Spoiled {
		d.reason = reason
	}
	d.state, d.complete, d.truncated, d.brokenBy = Unfinished, Stamp{}, false, d.reason
	d.setBroken(f)
	if d.OpenWriters() > 0 {
		// One that has yet to open it may still write it for the task.
		d.recordWriters()
	} else {
		d.task = Task{}
		d.record(Mark{Kind: Failed})
	}
	if d.owesAnswer {
		d.answer(NotPublished{d.reason})
	}
	d.do(Wake)
}
