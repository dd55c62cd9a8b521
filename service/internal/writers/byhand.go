package writers

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/request"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// PublishByHand takes a program's word that a file is complete, unless another
// program that DYAD knows of is writing it. The caller commits the Space.
func (w *Writers) PublishByHand(ctx context.Context, f store.File, p Program) error {
	fd, _, err := disk.OpenToRead(f.Path)
	if errors.Is(err, unix.ELOOP) {
		l := f.Lock()
		defer l.Unlock()
		return l.PublishLink(w.store.Posix)
	} else if err != nil {
		return failure.Disk("read it to publish it", err)
	}
	defer unix.Close(fd)

	l := f.Lock()
	t, r := find(l), l.Record()
	sample, err := disk.Probe(fd)
	switch {
	case err != nil:
		err = failure.Disk("read it to publish it", err)
	case t != nil && t.OpenWriters() > 0 && sample.Writers == disk.SomeWriter && !t.WrittenBy(store.Reader{PID: p.PID, Task: p.Task}):
		err = failure.New(unix.EBUSY, "another program is writing it, and publishes it when it closes it")
	case t == nil && r.Owned() && r.SurelyMatches(sample.Stamp):
		verdict := l.Verdict()
		l.Unlock()
		return awaitVerdict(ctx, f, verdict)
	case p.PublishAtExit && w.runs(p.Task):
		if t == nil {
			t = w.track(l)
		}
		t.fsync = t.fsync || p.Fsync
		return t.run(ctx, l, draft.Event{Kind: draft.Approved, PID: p.PID, Task: w.joinTask(t, p), File: probed(f, sample)})
	default:
		l.Unlock()
		verdict, err := w.publishAsItIs(ctx, f, &store.Content{FD: fd, Stamp: sample.Stamp, Unverified: !sample.Stable(), Flush: p.Fsync, By: p.Traced})
		if err != nil {
			return err
		}
		return awaitVerdict(ctx, f, verdict)
	}
	l.Unlock()
	return err
}

func (w *Writers) publishAsItIs(ctx context.Context, f store.File, c *store.Content) (*store.Verdict, error) {
	err := w.prepare(ctx, c)
	l := f.Lock()
	defer l.Unlock()
	if now, _ := disk.Lstat(f.Path); now != c.Stamp || errors.Is(err, failure.ErrOutdated) {
		return nil, failure.New(unix.EBUSY, "it changed while it was being published: publish it once it is complete")
	} else if err != nil {
		return nil, err
	}
	if err := l.Publish(c); err != nil {
		return nil, err
	}
	verdict := l.Verdict()
	if t := find(l); t != nil {
		return verdict, t.applyNow(l, draft.Event{Kind: draft.PublishedByHand})
	}
	f.Dir.Space.Wake(f.Name)
	return verdict, nil
}

func (w *Writers) prepare(ctx context.Context, c *store.Content) error {
	var progress request.Progress
	defer request.Follow(ctx, &progress)()
	return w.store.Prepare(ctx, c, &progress)
}

// awaitVerdict fails for a change that the catalog has refused, or that cannot be joined under an open writer.
func awaitVerdict(ctx context.Context, f store.File, verdict *store.Verdict) error {
	if err := verdict.Await(ctx); err != nil || verdict == nil {
		return err
	}
	l := f.Lock()
	defer l.Unlock()
	if l.IsRefused() && l.Draft() != nil {
		return failure.New(unix.EBUSY, "another node has changed it too: the two changes are joined at its close")
	}
	return nil
}
