package service

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

const (
	// announceAfter spares a quick hand-off the WAITING frame.
	announceAfter = 20 * time.Millisecond
	noticeAfter   = 30 * time.Second
	// busyGrace is how long a call that does not wait puts up with a file
	// that is being changed, since its next version is often just behind.
	busyGrace = 2 * time.Second
	maxPoll   = 500 * time.Millisecond
)

// resolve works out a name, waiting if the query says so.
func (c call) resolve(t target, q query) (f found, err error) {
	var began time.Time
	err = c.await(t, q.waits, func() error {
		if f, err = c.attempt(t, q); err != nil && began.IsZero() {
			began = time.Now()
		}
		return err
	})
	if c.session != nil && !began.IsZero() {
		c.session.supply.note(f.entry, time.Since(began))
	}
	return f, err
}

// await repeats try, whenever the name may have changed, until it is not blocked.
func (c call) await(t target, waits bool, try func() error) error {
	err := try()
	var why *blocked
	if !errors.As(err, &why) {
		return err
	}
	w := c.beginWait(t, waits)
	// The first try was before the watch, and may have missed a change.
	for err = try(); errors.As(err, &why); err = try() {
		if err = w.prepare(why); err == nil && w.announced && !why.polled {
			c.session.parked = w
			return errParked
		}
		if err == nil {
			err = w.sleep()
		}
		if err != nil {
			break
		}
	}
	w.end()
	return err
}

// wait is the state of one blocked request.
type wait struct {
	call
	target             target
	waits              bool
	watcher            mirror.Watcher
	timer              *time.Timer
	stirred            <-chan struct{}
	began              time.Time
	poll               time.Duration
	announced, noticed bool
}

// beginWait goes on from the wait in which the request was parked, if any.
func (c call) beginWait(t target, waits bool) *wait {
	w := &wait{call: c, target: t, waits: waits, began: time.Now(), watcher: make(mirror.Watcher, 1), timer: time.NewTimer(noticeAfter)}
	c.space.Watch(t.name, w.watcher)
	if waits && c.session != nil && c.session.parked != nil {
		old := c.session.parked
		w.began, w.announced, w.noticed, c.session.parked = old.began, old.announced, old.noticed, nil
		old.unwatch()
	} else {
		c.svc.metrics.waiters.Add(1)
	}
	return w
}

func (w *wait) unwatch() {
	w.timer.Stop()
	w.space.Unwatch(w.target.name, w.watcher)
}

func (w *wait) end() {
	w.unwatch()
	w.svc.metrics.waiters.Add(-1)
	if w.session != nil {
		w.session.waiting.Store(nil)
	}
}

// prepare readies the next sleep, or says why the wait is over.
func (w *wait) prepare(why *blocked) error {
	waited := time.Since(w.began)
	switch {
	case w.svc.ctx.Err() != nil:
		return errStopped
	case w.Timeout > 0 && waited >= w.Timeout:
		return fail(unix.ETIMEDOUT, "gave up after %v (DYAD_TIMEOUT): %s; see `dyad status`", w.Timeout, why.reason)
	case !w.waits && !why.certain && waited >= busyGrace:
		return fail(unix.EBUSY, "%s: try again when it is published", why.reason)
	}
	if err := w.tell(why, waited); err != nil {
		return err
	}
	until := waited + noticeAfter
	if why.polled {
		w.poll = min(2*w.poll+2*time.Millisecond, maxPoll)
		until = waited + w.poll
	}
	for _, due := range []time.Duration{announceAfter, noticeAfter, w.Timeout} {
		if due > waited {
			until = min(until, due)
		}
	}
	w.timer.Reset(until - waited)
	if waited >= noticeAfter {
		w.space.checkProducers(w.target.name)
	}
	// A program that hangs up at once is noticed once the wait is announced.
	if w.announced {
		w.stirred = w.session.conn.Watch()
	}
	return nil
}

func (w *wait) sleep() error {
	select {
	case <-w.watcher:
	case <-w.timer.C:
	case <-w.svc.ctx.Done():
	case <-w.stirred:
		if !w.session.conn.Silent() {
			return errHungUp
		}
	}
	return nil
}

// tell keeps the program and `dyad status` informed.
func (w *wait) tell(why *blocked, waited time.Duration) error {
	if w.session == nil {
		return nil
	}
	w.session.waiting.Store(&local.Stayed{Path: w.target.path, PID: w.pid, Since: w.began, Reason: why.reason})
	if !w.announced && waited >= announceAfter {
		w.announced = true
		if err := w.session.send(&local.Reply{Kind: local.Waiting}); err != nil {
			return err
		}
	}
	if w.noticed || waited < noticeAfter {
		return nil
	}
	w.noticed = true
	return w.session.send(&local.Reply{Kind: local.Notice, Payload: fmt.Appendf(nil,
		"%s: still waiting after %v: %s. If its writer was killed, a rerun ends the wait; `dyad status` lists unfinished files, and DYAD_TIMEOUT sets a limit",
		w.target.path, noticeAfter, why.reason)})
}

// checkProducers fails, for the whole group, a task that a long wait depends
// on and whose node has been gone for as long as a program would wait for it.
func (sp *space) checkProducers(name string) {
	for _, begin := range sp.Producers(name) {
		if _, checking := sp.checking.LoadOrStore(begin.Version, nil); checking {
			continue
		}
		sp.svc.spawn(func() {
			defer sp.checking.Delete(begin.Version)
			for began := time.Now(); time.Since(began) < local.RestartPatience; {
				answer, err := sp.svc.router.Control(sp.svc.ctx, begin.Owner, &peer.Request{Op: peer.Running, Version: begin.Version})
				if !sp.svc.sleep(time.Second) || err == nil && answer.Status == peer.OK {
					return
				}
			}
			sp.Queue(mirror.Entry{Name: begin.Name, Ref: begin.Version, Text: "was lost with node " + begin.Owner,
				Item: mirror.Item{Kind: mirror.TaskEnd, Version: sp.svc.nextVersion(0)}})
			sp.Send()
		})
	}
}

// sync brings the mirror up to date, riding out a change of the catalog's holder.
func (p *program) sync() error {
	for began := time.Now(); ; {
		err := p.space.Sync(p.svc.ctx)
		if err == nil && p.space.lacksEarly() && p.svc.sleep(time.Millisecond) {
			continue
		} else if err == nil {
			return nil
		}
		if time.Since(began) > giveUpTime || p.Timeout > 0 && time.Since(began) > p.Timeout || !p.svc.sleep(50*time.Millisecond) {
			return fail(unix.EIO, "cannot reach the catalog: %v: see `dyad status`", err)
		}
	}
}
