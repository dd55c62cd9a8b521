package service

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/proc"
)

const (
	// emptyHold is how long an empty file is held: some libraries create a
	// file, close it, and open it again to write.
	emptyHold = time.Second
	// A file that a writer has let go of may stay open for a moment in a child
	// between fork and exec, or for long in a program that DYAD cannot see.
	forkGrace  = 8 * time.Millisecond
	maxRecheck = 250 * time.Millisecond
)

// longAgo is a time that has passed.
var longAgo = time.Unix(1, 0)

// release handles a writer that has let go of a file.
func (c call) release(t target, flags local.Flags) error {
	if !t.publishes || t.name == "" {
		return nil
	}
	t.store.lock(t.name)
	err := c.releaseLocked(t, flags)
	t.store.unlock(t.name)
	if err != nil || flags.Has(local.Failed|local.Abandon) {
		return err
	}
	if c.viewUnknown {
		if _, err := disk.Lstat(t.path); isAbsent(err) {
			return c.svc.otherStorage(t.store.Root)
		}
	}
	return c.commit()
}

func (c call) releaseLocked(t target, flags local.Flags) error {
	if flags.Has(local.Failed) {
		if d := t.store.draft(t.name); d != nil {
			return d.openFailed(c.pid)
		}
		return nil
	}
	d := t.store.draftFor(t.name, c.program)
	h := d.holds[c.pid]
	if h == nil {
		h = &hold{}
		d.addHold(c.pid, h)
	}
	if d.recovered {
		// The ledger names one writer only, and this one outlived the restart.
		d.adopt(c.program)
		d.leftAs, d.recovered = disk.Stamp{}, false
	}
	switch {
	case h.abandoned:
		return nil
	case flags.Has(local.Abandon):
		h.abandoned = true
		d.fail(fmt.Sprintf("its writer (pid %d) gave it up", c.pid))
		return nil
	}
	d.dropDeadHeirs(c.pid)
	h.closed, d.heldUntil = true, time.Now().Add(emptyHold)
	return d.letGoOf()
}

// openFailed takes back a hold under which nothing was written.
func (d *draft) openFailed(pid int) error {
	d.dropHold(pid)
	at := d.place.Load()
	stamp, _ := disk.Lstat(at.path(at.name))
	switch {
	case d.writers() > 0:
	case d.leftAs.SameBytes(stamp):
		d.abandon(stamp, "its writer did not finish it")
	case d.letGo || !d.heldUntil.IsZero():
		return d.letGoOf()
	default:
		d.discard()
	}
	return nil
}

func (d *draft) letGoOf() error {
	d.letGo, d.pause = true, 0
	return d.settle(true)
}

// settle publishes a file that has been let go of, once it has no writer.
// patient says that a program is waiting to hear that it was.
func (d *draft) settle(patient bool) error {
	at := d.place.Load()
	fd, stamp, err := disk.OpenToRead(at.path(at.name))
	switch {
	case errors.Is(err, unix.ELOOP):
		d.end()
		return at.publishLink(at.name)
	case isAbsent(err) && d.writers() > 0:
		return nil
	case isAbsent(err), errors.Is(err, unix.ENXIO):
		d.discard()
		return nil
	case err != nil:
		stamp, _ = disk.Lstat(at.path(at.name))
		d.abandon(stamp, "the service cannot read it")
		return diskFailure("read it to publish it", err)
	}
	defer unix.Close(fd)
	if !stamp.IsRegular() {
		d.discard()
		return nil
	}
	stamp, quiet, err := d.quiet(fd, patient)
	if err != nil {
		return diskFailure("read it to publish it", err)
	}
	if !quiet {
		d.pause = min(2*d.pause+time.Millisecond, maxRecheck)
		d.settleIn(d.pause)
		return nil
	}
	return d.finish(fd, stamp)
}

// quiet reports whether the file has no writer, and none that is dying.
func (d *draft) quiet(fd int, patient bool) (disk.Stamp, bool, error) {
	for waited := time.Duration(0); ; waited += time.Millisecond {
		stamp, quiet, known, err := disk.Quiet(fd)
		if !known && (!quiet || d.mapped.Load()) {
			return stamp, d.writers() == 0, err
		}
		if quiet {
			for pid, h := range d.holds {
				if !h.closed && !h.abandoned && proc.Dying(pid) {
					return stamp, false, err
				}
			}
		}
		if quiet || !patient || d.writers() > 0 || waited >= forkGrace {
			return stamp, quiet, err
		}
		time.Sleep(time.Millisecond)
	}
}

func (d *draft) settleIn(delay time.Duration) {
	if d.retry != nil {
		d.retry.Stop()
	}
	svc := d.place.Load().svc
	d.retry = svc.later(delay, func() {
		d.locked(func() {
			if d.letGo {
				d.report(d.settle(false))
			}
		})
	})
}

// report is for settling that no program waits for.
func (d *draft) report(err error) {
	at := d.place.Load()
	if err != nil {
		at.svc.Log.Error().Msg(describe(at.path(at.name), err).Text)
	}
	at.space.Send()
}

// finish decides about a file that has no writer.
func (d *draft) finish(fd int, stamp disk.Stamp) error {
	at := d.place.Load()
	r := at.Get(at.name)
	unchanged := r.State != ledger.Unpublished && r.SurelyMatches(stamp) && !d.mapped.Load()
	switch {
	case d.tainted || d.leftAs.SameBytes(stamp) && !d.truncated.Load() && !d.mapped.Load():
		d.abandon(stamp, "its writer did not finish it")
		return nil
	case unchanged && !d.suspect && !d.truncated.Load():
	case d.atExit:
		d.held = true
		return d.record(ledger.Held, d.task.id)
	case stamp.Size == 0 && time.Now().Before(d.heldUntil):
		d.held = true
		d.settleIn(time.Until(d.heldUntil))
		return nil
	default:
		switch err := at.publish(at.name, fd, stamp, d, 0); {
		case errors.Is(err, errMovedOn):
			d.settleIn(maxRecheck)
			return nil
		case err != nil:
			d.abandon(stamp, err.Error())
			return err
		}
	}
	return d.rest()
}

// rest ends a draft whose file is as published, but for processes that have
// asked to open it and have yet to.
func (d *draft) rest() error {
	for pid, h := range d.holds {
		if h.opener && !h.closed && !h.abandoned {
			d.letGo, d.held, d.suspect, d.leftAs = false, false, false, disk.Stamp{}
			d.truncated.Store(false)
			d.mapped.Store(false)
			at := d.place.Load()
			at.space.Wake(at.name)
			return d.record(ledger.Begun, uint64(pid))
		}
	}
	if at := d.place.Load(); at.Get(at.name).Flags&(ledger.Begun|ledger.Held) != 0 {
		d.discard()
	} else {
		d.end()
		at.space.Wake(at.name)
	}
	return nil
}

// commit returns once the catalog has what this node has queued, or at once
// for a program that publishes asynchronously.
func (p *program) commit() error { return p.space.commit(p.Async) }

func (sp *space) commit(async bool) error {
	send := sp.Flush
	if async {
		send = sp.Post
	}
	if err := send(sp.svc.ctx, sp.Queued()); err != nil {
		return fail(unix.EIO, "the catalog does not have it yet: %v: see `dyad status`", err)
	}
	if !async {
		sp.outwaitLeases()
	}
	return nil
}

func isAbsent(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }
