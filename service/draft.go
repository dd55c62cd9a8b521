package service

import (
	"fmt"
	"sync/atomic"
	"time"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/proc"
)

// draft is a file that is open for writing, or that was and is not published.
// The lock of its name guards it.
type draft struct {
	// place changes with a rename, under the locks of both names.
	place atomic.Pointer[place]
	since time.Time
	holds map[int]*hold
	task  *task

	async, fsync, atExit bool

	// truncated and mapped mean that the file counts as changed whatever its
	// stamp says; peers read them without the lock. suspect means that it must
	// be hashed to tell.
	truncated, mapped atomic.Bool
	suspect           bool
	// earlier is the file's record from before a rename or chmod, which saves
	// hashing it again.
	earlier ledger.Record

	// letGo says that a writer has let go on purpose; held, that the file then
	// had no other writer and waits for its task, or because it is empty.
	letGo, held bool
	// heldUntil is when an empty file is published after all.
	heldUntil time.Time
	// tainted says that a writer failed while others went on.
	tainted bool
	// leftAs is the file as a failed writer left it, which is never published.
	leftAs disk.Stamp
	// unfinished says why; `dyad status` reads it without the lock.
	unfinished atomic.Pointer[local.Stayed]
	recovered  bool

	retry *time.Timer
	pause time.Duration
}

type place struct {
	*store
	name string
}

// hold is one process's part in a draft.
type hold struct {
	// opener is false for a process that only inherited the file.
	opener bool
	// closed means that it has let go, but that the file had other writers.
	closed bool
	// abandoned means that it has given the file up.
	abandoned bool
	// unproven marks a pid from the ledger, which may be another process's now.
	unproven bool
}

func (st *store) draft(name string) *draft {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.drafts[name]
}

func (st *store) newDraft(name string, p *program) *draft {
	d := &draft{since: time.Now(), holds: map[int]*hold{}}
	d.moveTo(st, name)
	if p != nil {
		d.adopt(p)
	}
	return d
}

// draftFor returns the name's draft, making one if needed.
func (st *store) draftFor(name string, p *program) *draft {
	if d := st.draft(name); d != nil {
		return d
	}
	return st.newDraft(name, p)
}

func (d *draft) moveTo(st *store, name string) {
	d.unlist()
	d.place.Store(&place{st, name})
	st.mu.Lock()
	defer st.mu.Unlock()
	st.drafts[name] = d
}

func (d *draft) unlist() {
	if at := d.place.Load(); at != nil {
		at.mu.Lock()
		defer at.mu.Unlock()
		if at.drafts[at.name] == d {
			delete(at.drafts, at.name)
		}
	}
}

// adopt takes over a program's choices of how to publish.
func (d *draft) adopt(p *program) {
	d.async, d.fsync = p.Async, p.Fsync
	if t := p.svc.findTask(p.Task); t != d.task {
		d.task.remove(d)
		d.task = t
		t.add(d)
	}
	d.atExit = p.PublishAtExit && d.task != nil
}

// locked runs work under the lock of the draft's name, unless it has ended.
func (d *draft) locked(work func()) {
	for moved := true; moved; {
		at := d.place.Load()
		at.lock(at.name)
		if moved = d.place.Load() != at; !moved && at.draft(at.name) == d {
			work()
		}
		at.unlock(at.name)
	}
}

func (d *draft) addHold(pid int, h *hold) {
	if old := d.holds[pid]; old != nil && !old.closed && !old.abandoned {
		h.opener = h.opener || old.opener
	}
	d.holds[pid] = h
	d.place.Load().svc.attach(pid, d)
}

func (d *draft) dropHold(pid int) {
	delete(d.holds, pid)
	d.place.Load().svc.detach(pid, d)
}

// writers counts the processes that have not let go.
func (d *draft) writers() (n int) {
	for _, h := range d.holds {
		if !h.closed && !h.abandoned {
			n++
		}
	}
	return n
}

// end forgets the draft, but leaves its record alone.
func (d *draft) end() {
	for pid := range d.holds {
		d.dropHold(pid)
	}
	if d.retry != nil {
		d.retry.Stop()
	}
	d.task.remove(d)
	d.unlist()
}

// discard ends a draft that has nothing to publish.
func (d *draft) discard() {
	at := d.place.Load()
	d.end()
	r := at.Get(at.name)
	r.Flags &^= ledger.Begun | ledger.Held
	at.put(at.name, r)
	at.space.Wake(at.name)
}

// record notes in the ledger that the file is begun or held, and by whom.
func (d *draft) record(flag ledger.Flags, holder uint64) error {
	at := d.place.Load()
	r := at.Get(at.name)
	if r.Flags&(ledger.Begun|ledger.Held) == flag && r.Holder == holder {
		return nil
	}
	r.Flags, r.Holder = r.Flags&^(ledger.Begun|ledger.Held)|flag, holder
	if err := at.Put(at.name, r); err != nil {
		return diskFailure("record that it is being written", err)
	}
	return nil
}

// changed reports whether readers must not take the file for its record.
func (d *draft) changed(r ledger.Record, stamp disk.Stamp) bool {
	return d.truncated.Load() || !r.Matches(stamp)
}

// beingChanged reports whether a program may be writing to the file.
func (st *store) beingChanged(name string) bool {
	d := st.draft(name)
	return d != nil && (d.writers() > 0 || d.letGo)
}

// writtenBy reports whether a program must not wait for the draft, because it
// would be waiting for itself.
func (d *draft) writtenBy(p *program) bool {
	if d.task != nil && d.task.id == p.Task && d.held {
		return true
	}
	return len(d.holds) > 0 && proc.Descends(p.pid, func(pid int) bool { return d.holds[pid] != nil && !d.holds[pid].abandoned })
}

// hold makes the program a writer of the target.
func (c call) hold(t target, flags local.Flags, opener bool, res *result) error {
	st, name := t.store, t.name
	if name == "" {
		return nil
	}
	if !t.publishes {
		return c.markEdited(t)
	}
	if d := st.draft(name); d != nil && opener {
		c.svc.outliveDying(d)
	}
	st.lock(name)
	defer st.unlock(name)
	d, r := st.draftFor(name, c.program), st.Get(name)
	if opener {
		if d.tainted {
			d.leftAs, _ = disk.Lstat(t.path)
		}
		d.adopt(c.program)
		d.earlier = ledger.Record{}
		d.letGo, d.held, d.tainted, d.recovered = d.letGo && !d.held, false, false, false
		d.unfinished.Store(nil)
	} else if d.letGo && c.pid > 0 && proc.Dying(c.pid) {
		// A child that was killed before this was answered has written nothing.
		return nil
	}
	if flags.Has(local.Truncate) {
		d.truncated.Store(true)
	} else if r.Version != 0 {
		r.Stamp().Outlast()
	}
	if flags.Has(local.Mapped) {
		d.mapped.Store(true)
	}
	if opener || r.Flags&(ledger.Begun|ledger.Held) == 0 {
		if err := d.record(ledger.Begun, uint64(c.pid)); err != nil {
			if len(d.holds) == 0 && r.Flags&ledger.Begun == 0 {
				d.end()
			}
			return err
		}
	}
	d.addHold(c.pid, &hold{opener: opener})
	res.Outcome |= local.Track
	return nil
}

// markEdited lets a file that a consumer writes stand until a newer version
// than today's is published.
func (c call) markEdited(t target) error {
	if err := c.sync(); err != nil {
		return err
	}
	t.store.lock(t.name)
	defer t.store.unlock(t.name)
	r := t.store.Get(t.name)
	if e, _ := c.space.Lookup(t.name); e.Version != r.Version && !r.Owned() {
		r = withoutVersion(r)
		r.Version = e.Version
	} else if r.Flags&ledger.Edited != 0 {
		return nil
	}
	r.Flags |= ledger.Edited
	if err := t.store.Put(t.name, r); err != nil {
		return diskFailure("record that it is being written", err)
	}
	return nil
}

// holderEnded handles the end of a process that holds the draft.
func (d *draft) holderEnded(pid int, ending proc.Ending) error {
	h := d.holds[pid]
	if h == nil {
		return nil
	}
	d.dropHold(pid)
	killed := ending.Known && ending.Status.Signaled()
	switch {
	case h.abandoned:
		return nil
	case h.closed && d.held && (!killed || d.atExit), h.closed && !ending.Known, ending.Clean() && !h.unproven:
		if d.writers() == 0 {
			d.heldUntil = longAgo
		}
		return d.letGoOf()
	case h.opener && !h.closed || d.writers() == 0:
		d.fail(fmt.Sprintf("its writer (pid %d) %v", pid, ending))
	}
	return nil
}

// fail keeps what a writer has left from being published.
func (d *draft) fail(reason string) {
	at := d.place.Load()
	stamp, _ := disk.Lstat(at.path(at.name))
	if d.writers() == 0 {
		d.abandon(stamp, reason)
	} else if d.changed(at.Get(at.name), stamp) {
		d.tainted = true
		d.unfinished.Store(&local.Stayed{Since: time.Now(), Reason: reason})
	}
}

// abandon leaves a draft without writers unfinished, if it was changed.
func (d *draft) abandon(stamp disk.Stamp, reason string) {
	at := d.place.Load()
	if r := at.Get(at.name); !stamp.Exists() || r.Matches(stamp) && !d.mapped.Load() {
		d.discard()
		return
	}
	d.leftAs, d.tainted, d.letGo, d.held = stamp, false, false, false
	d.truncated.Store(false)
	d.task.remove(d)
	d.task, d.atExit = nil, false
	if d.unfinished.CompareAndSwap(nil, &local.Stayed{Since: time.Now(), Reason: reason}) {
		at.svc.Log.Warn().Str("path", at.path(at.name)).Msg("not published: " + reason)
	}
	// No writer must be waited for after a restart.
	_ = d.record(ledger.Begun, 0)
	at.space.Wake(at.name)
}
