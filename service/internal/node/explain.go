package node

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/text"
	"dyad/internal/trace"
)

// This file has what a node tells of its programs: why they wait, and for the trace, when they did.

// Why says what state a path is in.
func (c *Caller) Why(ctx context.Context, path string) (local.Reason, error) {
	t, err := c.mustManage(path)
	if err != nil {
		return local.Reason{}, err
	}
	r, err := c.node.Explainer.Explain(ctx, local.Question{Namespace: c.space.Namespace, Name: text.Exact(t.Name)})
	if _, published := c.space.Lookup(t.Name); err != nil || published || r.Cause == local.CauseOrigin {
		return r, err
	} else if c.atOrigin(t.Name).Exists() && !c.space.IsDir(t.Name) && r.Cause != local.CauseWriting {
		r = local.Reason{Cause: local.CauseOrigin, Text: "nobody has published it, but the origin has it, as " + text.Name(c.originPath(t.Name)) + ", so an open does not wait"}
	} else if c.posix() && r.Cause == local.CauseAbsent {
		r.Text = "nobody has published it, and no program has it open for writing: under --posix an open fails at once, unless its directory is an --in"
	}
	return r, nil
}

// MustExist keeps a wait for a mistyped path from passing for results that are safe.
func (c *Caller) MustExist(ctx context.Context, path string) error {
	t, err := c.mustManage(path)
	if err == nil {
		err = c.space.Refresh(ctx)
	}
	stamp, _ := disk.Lstat(path)
	if err != nil || stamp.IsDir() || c.space.IsDir(t.Name) {
		return err
	} else if _, published := c.space.Lookup(t.Name); published {
		return nil
	}
	r, err := c.Why(ctx, path)
	return cmp.Or(err, failure.New(unix.ENOENT, "nothing is kept so far: %s", r.Text))
}

// explainAhead is how long before its notice or its timeout a wait asks the group for its reason.
const explainAhead = 500 * time.Millisecond

// inquiry is a wait's question to the group.
type inquiry struct {
	asked  time.Time
	reason atomic.Pointer[local.Reason]
}

func (w *wait) question(why *blocked) *local.Question {
	if !why.vague {
		return nil
	}
	return &local.Question{Namespace: w.space.Namespace, Name: text.Exact(w.file.Name), Seal: why == errUnsealed}
}

// inquire asks in the background, so that a node that does not answer cannot prolong the wait.
func (w *wait) inquire(why *blocked) {
	if q := w.question(why); q != nil && (w.inquiry == nil || w.inquiry.reason.Load() != nil && time.Since(w.inquiry.asked) > 4*explainAhead) {
		asked, wake := &inquiry{asked: time.Now()}, w.watcher
		w.inquiry = asked
		w.node.Explainer.Later(*q, func(r local.Reason) {
			asked.reason.Store(&r)
			select {
			case wake <- struct{}{}:
			default:
			}
		})
	}
}

// reason returns the group's word if that has come, and reports whether more is to be expected.
func (w *wait) reason(why *blocked) (line string, pending bool) {
	if w.inquiry == nil || !why.vague {
		return why.reason, false
	} else if r := w.inquiry.reason.Load(); r != nil {
		return r.Or(why.reason), false
	}
	return why.reason, true
}

// record adds an event of the program's to the trace.
func (c *Caller) record(e trace.Event, began time.Time) {
	e.Process = c.process
	c.node.store.Trace.Add(e, began)
}

// Ongoing visits the waits that have not ended.
func (n *Node) Ongoing(visit func(trace.Event, time.Time)) {
	for key := range n.waits.Range {
		if w := key.(*wait); w.pending.Load() != nil {
			t, _ := w.target(w.pending.Load().Path)
			visit(trace.Event{Kind: trace.Wait, Process: w.process, Name: t.Name}, w.began)
		}
	}
}

// recordTransfer is record for bytes of a version that have come from a node, or have failed to.
func (c *Caller) recordTransfer(e mirror.Entry, from string, size int64, began time.Time, err error) {
	event := trace.Event{Kind: trace.Transfer, Name: e.Name, Version: e.Version, Peer: from, Size: size}
	if err != nil {
		event.Size, event.Note = 0, "not completed"
	}
	c.record(event, began)
}
