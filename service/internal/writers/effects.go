package writers

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

var effectBuffers = sync.Pool{New: func() any { return new([8]draft.Effect) }}

// apply steps the draft, and carries out all effects but a long sum.
func (t *tracked) apply(l store.Locked, event draft.Event) outcome {
	if t.State() == draft.Done {
		return outcome{tracked: t, answered: true}
	}
	if event.Kind == draft.Ended || event.Kind == draft.Tick {
		t.giveUpIfDoorDied(l)
	}
	x := execution{outcome: outcome{tracked: t}, l: l, content: store.Content{FD: -1}}
	reason, wasOpen, at := t.Reason(), t.OpenWriters() > 0, time.Now()
	now := at.Sub(t.writers.started)
	buffer := effectBuffers.Get().(*[8]draft.Effect)
	defer effectBuffers.Put(buffer)
	for more := true; more; {
		more = false
		effects := t.Step(now, &event, buffer[:0])
		for i := range effects {
			more = x.do(&effects[i], &event) || more
		}
	}
	x.closeFile()
	if t.Reason() != "" && reason == "" {
		t.failedAt = time.Now()
		if t.Growth().Failure != "" {
			t.growth.Attempt++
		}
		t.writers.store.Log.Warn().Str("path", l.Path).Msg("not published: " + t.Reason())
	}
	t.noteWriters(l, wasOpen, at)
	t.writers.follow(t)
	return x.outcome
}

// execution carries out the effects of one event, and of those that they cause.
type execution struct {
	outcome
	l store.Locked
	// content is the file that was last probed.
	content store.Content
}

// do reports whether an event answers the effect, and puts that in next.
func (x *execution) do(effect *draft.Effect, next *draft.Event) bool {
	t, l := x.tracked, x.l
	switch effect.Kind {
	case draft.Record:
		x.fail(t.record(l, effect.Mark))
	case draft.Probe:
		*next = x.probe()
		return true
	case draft.Publish:
		*next = x.publish(effect.MustSum)
		return true
	case draft.CancelPublish:
		if t.summing != nil {
			t.summing.cancel()
			t.summing = nil
		}
	case draft.SetTimer:
		t.stopTimer()
		t.timer = t.writers.store.Background.After(effect.Delay, func() { t.runInBackground(t.lock(), draft.Event{Kind: draft.Tick}) })
	case draft.Answer:
		x.answer(effect.Err)
	case draft.Wake:
		l.Dir.Space.Wake(l.Name)
	case draft.Discard:
		x.end()
		x.fail(l.Mark(0, 0))
		l.Dir.Space.Wake(l.Name)
	case draft.Forget:
		x.end()
	case draft.PublishLink:
		// Its entry goes before the end of any claim on the name.
		x.fail(l.PublishLink(t.writers.posix(Program{Door: t.door})))
		x.end()
	}
	return false
}

func (x *execution) fail(err error) { x.err = cmp.Or(x.err, err) }

func (t *tracked) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

func (x *execution) end() {
	x.tracked.stopTimer()
	if x.tracked.advertising != nil {
		x.tracked.advertising.Stop()
	}
	x.fail(x.tracked.noteDetails(x.l.File, draft.Details{}))
	if find(x.l) == x.tracked {
		x.l.SetDraft(nil)
	}
}

func (x *execution) answer(err error) {
	if _, incomplete := errors.AsType[draft.NotPublished](err); incomplete && x.tracked.refusal != "" {
		err = store.Refusal(unix.ESTALE, x.tracked.refusal)
	} else if incomplete {
		err = failure.New(unix.EIO, "%w: write it again, or run `dyad publish` to publish it as it is", err)
	}
	x.fail(err)
	x.answered = true
	if t := x.tracked; t.pending != nil {
		t.pending.err, t.pending.verdict = x.err, x.l.Verdict()
		close(t.pending.given)
		t.pending = nil
	}
}

func (x *execution) closeFile() {
	if x.content.FD >= 0 {
		unix.Close(x.content.FD)
	}
	x.content = store.Content{FD: -1}
}

func (x *execution) probe() draft.Event {
	x.closeFile()
	event := draft.Event{Kind: draft.Probed}
	// Summing a file must not undo an access time that its writer has set.
	fd, err := disk.Open(x.l.Path, disk.ReadOnly|unix.O_NOATIME)
	if errors.Is(err, unix.EPERM) { // only the file's owner may ask for that
		fd, err = disk.Open(x.l.Path, disk.ReadOnly)
	}
	var sample disk.Sample
	if err == nil {
		sample, err = disk.Probe(fd)
		x.content = store.Content{FD: fd, Stamp: sample.Stamp, Unverified: !sample.Settled}
	}
	switch {
	case errors.Is(err, unix.ELOOP):
		event.File.Type = draft.Link
	case failure.IsAbsent(err):
		event.File.Type = draft.Absent
	case err != nil && describe(x.l.File).Type == draft.Special:
		// A socket cannot be opened, and a FIFO's mode may forbid it.
		event.File.Type = draft.Special
	case err != nil:
		event.File, event.Err, event.Transient = describe(x.l.File), failure.Disk("read it to publish it", err), failure.IsShortage(err)
	default:
		event.File = probed(x.l.File, sample)
		if sample.Writers != disk.SomeWriter {
			if event.Dying = x.tracked.dying(0); x.tracked.doorDied() {
				event.Dying = append(event.Dying, x.tracked.door)
			}
		}
	}
	return event
}

func (x *execution) publish(mustSum bool) draft.Event {
	t, s := x.tracked, x.tracked.writers.store
	x.content.Flush, x.content.Rewritten, x.content.By = t.fsync, t.CountsAsChanged(), t.opener
	if !mustSum {
		x.content.Reuse(t.earlier)
	}
	if t.growth.Appends {
		x.content.Appended = x.l.Record()
	}
	if s.IsQuick(&x.content) {
		return publishPrepared(x.l, &x.content, s.Prepare(context.Background(), &x.content, &t.progress))
	}
	x.sum = &sum{Content: x.content}
	x.sum.ctx, x.sum.cancel = context.WithCancel(s.Background.Context())
	t.summing, x.content.FD = x.sum, -1
	return draft.Event{Kind: draft.Summing}
}

// storeIfUnchanged is publishPrepared for a file whose lock was released.
func storeIfUnchanged(l store.Locked, c *store.Content, err error) draft.Event {
	if now, _ := disk.Lstat(l.Path); err == nil && now != c.Stamp {
		err = failure.ErrOutdated
	}
	return publishPrepared(l, c, err)
}

// publishPrepared takes the result of store.Prepare, and returns the Stored event.
func publishPrepared(l store.Locked, c *store.Content, err error) draft.Event {
	if err == nil {
		err = l.Publish(c)
	}
	switch {
	case err == nil:
		return draft.Event{Kind: draft.Stored}
	case errors.Is(err, failure.ErrOutdated):
		return draft.Event{Kind: draft.Stored, Changed: true}
	}
	return draft.Event{Kind: draft.Stored, File: describe(l.File), Err: err, Transient: failure.IsShortage(err)}
}

// describe looks at a file without opening it. One that cannot be looked at
// counts as there, and as changed.
func describe(f store.File) draft.File {
	stamp, err := disk.Lstat(f.Path)
	switch {
	case failure.IsAbsent(err):
		return draft.File{Type: draft.Absent}
	case err != nil:
		return draft.File{}
	}
	return probed(f, disk.Sample{Stamp: stamp})
}

func probed(f store.File, s disk.Sample) draft.File {
	r := f.Record()
	file := draft.File{Stamp: draft.Stamp{Inode: s.Inode, Size: s.Size, Mtime: s.Mtime}, Coarse: s.Coarse(), Settled: s.Settled}
	file.Matches = r.Matches(s.Stamp)
	// Whole seconds come again if the clock is set back.
	file.Unchanged = r.State != ledger.Unpublished && r.SurelyMatches(s.Stamp) && !file.Coarse
	file.Writers = s.Writers
	if s.IsLink() {
		file.Type = draft.Link
	} else if !s.IsRegular() {
		file.Type = draft.Special
	}
	return file
}
