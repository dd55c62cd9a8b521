package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/internal/text"
	"dyad/internal/trace"
	"dyad/service/internal/store"
)

const (
	// announceAfter spares a quick hand-off the word that it is waiting. Among
	// manyWaiters, a wait is announced, and so parked, at once.
	announceAfter = 20 * time.Millisecond
	manyWaiters   = 512
	// fewWaiters keep their stacks, since growing one anew would delay the hand-off.
	fewWaiters  = 16
	noticeAfter = 30 * time.Second
	// busyGrace is how long a call that does not wait puts up with a file
	// that is being changed, since its next version is often just behind.
	busyGrace = 2 * time.Second
)

// ErrParked unwinds a call that faces a long wait, and has done nothing yet,
// so that it holds no deep stack. The door calls Sleep, repeats the call with
// the same context, and in the end calls EndWait.
var ErrParked = errors.New("the call is parked")

// blocked is an attempt's way of saying that the call must wait.
type blocked struct {
	reason string
	// polled says that no entry need announce the end of the wait.
	polled bool
	// certain says that the name exists, so that even a call that does not
	// wait for absent names waits.
	certain bool
	// needsBytes says that the call will fetch the file.
	needsBytes bool
	// vague says that other nodes may know a better reason.
	vague bool
}

func (b *blocked) Error() string { return b.reason }

// await repeats try, whenever the name may have changed, until it is not blocked.
func (c *Caller) await(ctx context.Context, t target, waits bool, try func() error) error {
	err := try()
	if _, isBlocked := errors.AsType[*blocked](err); !isBlocked {
		return err
	}
	w := c.beginWait(t, waits)
	for {
		// The first try was before the watch, and may have missed a change.
		err = try()
		why, isBlocked := errors.AsType[*blocked](err)
		if !isBlocked {
			break
		}
		if err = w.prepare(ctx, why); err != nil {
			break
		}
		if w.announced && !why.polled && c.node.store.Metrics.Waiters.Load() > fewWaiters {
			c.EndWait()
			c.parked = w
			return ErrParked
		}
		if err = w.sleep(ctx); err != nil {
			break
		}
	}
	w.failed = err != nil && !errors.Is(err, failure.ErrOutdated)
	w.end()
	return err
}

// Sleep returns when a parked call is worth repeating.
func (c *Caller) Sleep(ctx context.Context) error { return c.parked.sleep(ctx) }

// EndWait ends the wait of a call that was parked, if any.
func (c *Caller) EndWait() {
	if c.parked != nil {
		c.parked.end()
		c.parked = nil
	}
}

// wait is the state of one blocked call.
type wait struct {
	*Caller
	file    store.File
	waits   bool
	watcher mirror.Watcher
	timer   *time.Timer
	polls   retry.Backoff
	// hangUp receives when the program may have hung up.
	hangUp <-chan struct{}
	// woke is the end of its last sleep.
	began, woke time.Time
	// before is the version that was published when it began, if events are recorded.
	before             uint64
	failed             bool
	inquiry            *inquiry
	announced, noticed bool
	early              *store.Early
	// pending is what `dyad status` shows.
	pending atomic.Pointer[local.Pending]
}

// beginWait goes on with the wait in which the call was parked, if any.
func (c *Caller) beginWait(t target, waits bool) *wait {
	w := c.parked
	if w != nil && waits {
		c.parked = nil
		c.space.Unwatch(w.file.Name, w.watcher)
		if w.file != t.File {
			w.leaveEarly()
		}
	} else {
		w = &wait{Caller: c, began: time.Now(), watcher: make(mirror.Watcher, 1), timer: time.NewTimer(noticeAfter)}
		c.node.store.Metrics.Waiters.Add(1)
		if c.node.store.Trace != nil {
			e, _ := c.space.Lookup(t.Name)
			w.before = e.Version
		}
	}
	w.file, w.waits, w.polls = t.File, waits, retry.New(2*time.Millisecond, 400*time.Millisecond)
	c.space.Watch(t.Name, w.watcher)
	return w
}

func (w *wait) end() {
	w.timer.Stop()
	w.leaveEarly()
	w.space.Unwatch(w.file.Name, w.watcher)
	w.node.store.Metrics.Waiters.Add(-1)
	if w.pending.Load() != nil {
		w.node.waits.Delete(w)
	}
	if w.node.store.Trace != nil && !w.woke.IsZero() {
		event := trace.Event{Kind: trace.Wait, Process: w.process, Name: w.file.Name}
		if e, _ := w.space.Lookup(w.file.Name); w.failed {
			event.Note = "an error, a timeout or a signal"
		} else if e.Version != w.before {
			event.Version, event.Peer = e.Version, e.Owner
		}
		w.node.store.Trace.AddSpan(event, w.began, w.woke)
	}
}

// prepare readies the next sleep, or says why the wait is over.
func (w *wait) prepare(ctx context.Context, why *blocked) error {
	waited := time.Since(w.began)
	left, limited := request.Left(ctx)
	// Transfers that came to nothing do not prolong a wait.
	left = min(left, w.Timeout-waited)
	// A short timeout is how programs poll, and is not worth a word with every node.
	explainsTimeout := limited && w.Timeout >= 2*explainAhead
	if w.conn != nil && (!w.noticed && waited >= noticeAfter-explainAhead || explainsTimeout && left > 0 && left <= explainAhead) {
		w.inquire(why)
	}
	switch reason, _ := w.reason(why); {
	case ctx.Err() != nil:
		return failure.Interrupted(ctx, reason)
	case limited && left <= 0:
		return failure.TimedOut(request.Timeout(w.Timeout), reason)
	case !w.waits && !why.certain && waited >= busyGrace:
		return failure.New(unix.EBUSY, "%s: try again when it is published", why.reason)
	}
	if err := w.tell(why, waited); err != nil {
		return err
	}
	// A file that is being changed is often published again at once.
	if why.needsBytes && (!why.polled || waited >= announceAfter) {
		w.fetchEarly(ctx)
	}
	pause := noticeAfter
	if why.polled {
		pause = w.polls.Next()
	}
	if !w.announced && waited < announceAfter {
		pause = min(pause, announceAfter-waited)
	}
	for _, due := range [...]time.Duration{noticeAfter - explainAhead - waited, noticeAfter - waited, left - explainAhead, left} {
		if due > 0 {
			pause = min(pause, due)
		}
	}
	w.timer.Reset(pause)
	w.space.Expect(w.file.Name, w.watcher)
	if waited >= noticeAfter {
		w.checkProducers(w.file.Name)
	}
	// A program that hangs up at once is noticed once the wait is announced.
	if w.announced {
		w.hangUp = w.conn.Watch()
	}
	return nil
}

func (w *wait) sleep(ctx context.Context) error {
	defer func() { w.woke = time.Now() }()
	select {
	case <-w.watcher:
	case <-w.timer.C:
	case <-ctx.Done():
	case <-w.hangUp:
		if w.conn.GaveUp() {
			w.failed = true
			return failure.ErrGaveUp
		}
	}
	return nil
}

// tell keeps the program and `dyad status` informed.
func (w *wait) tell(why *blocked, waited time.Duration) error {
	if w.conn == nil {
		return nil
	}
	if w.pending.Swap(&local.Pending{Path: w.file.Path, PID: w.pid, Since: w.began, Reason: why.reason, Question: w.question(why)}) == nil {
		w.node.waits.Store(w, nil)
	}
	if !w.announced && (waited >= announceAfter || w.node.store.Metrics.Waiters.Load() > manyWaiters) {
		w.announced = true
		if err := w.conn.Waiting(); err != nil {
			return err
		}
	}
	reason, pending := w.reason(why)
	if w.noticed || waited < noticeAfter || pending {
		return nil
	}
	w.noticed = true
	return w.conn.Notice(fmt.Sprintf(
		"%s: still waiting after %v: %s. `dyad why` asks again, `dyad status` lists all waits, and DYAD_TIMEOUT sets a limit",
		text.Name(w.file.Path), noticeAfter, reason))
}

// checkProducers gives up on a task that a long wait depends on, if its node
// does not stand by it for as long as a program would wait for a service.
func (c *Caller) checkProducers(name string) {
	for _, begin := range c.space.Producers(name) {
		if _, asking := c.node.askedAfter.LoadOrStore(begin, nil); !asking {
			c.inBackground(func(worker *Caller) {
				defer c.node.askedAfter.Delete(begin)
				if worker.node.taskIsLost(begin, local.RestartPatience) {
					worker.space.GiveUpOnTask(begin)
				}
			})
		}
	}
}

func (n *Node) taskIsLost(begin mirror.Entry, patience time.Duration) bool {
	ctx, backoff := n.store.Background.Context(), retry.New(patience/30, patience/30)
	for began := time.Now(); time.Since(began) < patience; {
		answer, err := n.fetcher.Router.Control(ctx, begin.Owner, &peer.Request{Op: peer.Running, Version: begin.Version})
		// A shortage on this node says nothing of the other.
		if backoff.Pause(ctx) != nil || err == nil && answer.Status == peer.OK || failure.IsShortage(err) {
			return false
		}
	}
	return true
}
