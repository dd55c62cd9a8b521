package writers

// This file ends a task, so that no directory is sealed with a file missing.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/proc"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// lingerGrace is how long `dyad run` waits for writers that outlive its command.
// It cannot wait for good: one may be the shell that waits for it.
const lingerGrace = time.Second

// TaskEnd is what `dyad run` says at the end of its command.
type TaskEnd struct {
	Program
	// Child was the command's pid.
	Child                int
	Ending               proc.Ending
	Outputs              []store.File
	Async, SharesStorage bool
	// Waiting lists what the node's programs wait for.
	Waiting func() []local.Pending
	// Notice has `dyad run` print a line.
	Notice func(line string)
}

// finale is a task whose end is being dealt with.
type finale struct {
	TaskEnd
	w *Writers
	k *task
}

// EndTask publishes what a task has left, or leaves it unfinished, and queues the
// end of its outputs: at once, or when the files there have no writers left.
// The caller commits the Space.
func (w *Writers) EndTask(ctx context.Context, end TaskEnd) error {
	return w.endOnce(ctx, end, w.Exited(ctx, end.Child, end.Ending, end.Async))
}

// endOnce lets only the first report of a task's end count. earlier is a failure
// to publish its files so far.
func (w *Writers) endOnce(ctx context.Context, end TaskEnd, earlier error) error {
	w.mu.Lock()
	k := w.tasks[end.Task]
	first := k != nil && !k.ending
	if first {
		k.ending = true
		// The caller's are open, while those of the beginning may have been closed since.
		if len(end.Outputs) == len(k.Outputs) {
			k.dirs = end.Outputs
		}
		end.Outputs = k.dirs
	}
	w.mu.Unlock()
	if k == nil {
		return earlier
	}
	if first {
		k.err = (&finale{end, w, k}).run(ctx, earlier)
		close(k.ended)
		return k.err
	}
	select {
	case <-k.ended:
		return k.err
	case <-ctx.Done():
		return failure.Interrupted(ctx, "the task's files are not all published yet")
	}
}

func (x *finale) run(ctx context.Context, err error) error {
	for _, t := range x.drafts() {
		x.w.outliveDying(ctx, t)
	}
	if !x.Ending.Clean() {
		return x.finish(ctx, errors.Join(err, x.release(ctx, endingOf(x.Ending, true))))
	}
	left := x.surveyAfterGrace(ctx)
	if left.err != nil {
		_ = x.release(ctx, draft.Ending{Failed: true, Reported: true, Text: "left a file unfinished"})
		return x.finish(ctx, cmp.Or(err, left.err))
	}
	if err = errors.Join(err, x.release(ctx, endingOf(x.Ending, true))); err == nil {
		err = left.publish(ctx)
	}
	if err == nil && len(left.skipped) > 0 {
		x.Notice(fmt.Sprintf("%s: not published, since its writer may have failed: write it again, remove it, or run `dyad publish`", some(left.skipped)))
	}
	if err != nil || len(left.busy) == 0 {
		return x.finish(ctx, err)
	}
	x.Notice(fmt.Sprintf("%s: still being written, so its directory is sealed only once it is closed", some(left.busy)))
	x.linger(left)
	return nil
}

// some names the first of some files.
func some(files []store.File) string {
	if len(files) > 1 {
		return fmt.Sprintf("%s (and %d more)", files[0].Path, len(files)-1)
	}
	return files[0].Path
}

func (x *finale) drafts() []*tracked {
	x.w.mu.Lock()
	defer x.w.mu.Unlock()
	return slices.Collect(maps.Keys(x.k.drafts))
}

// release tells the task's drafts of its end.
func (x *finale) release(ctx context.Context, ending draft.Ending) (err error) {
	for _, t := range x.drafts() {
		l := t.lock()
		event := draft.Event{Kind: draft.TaskEnded, Task: draft.Task{ID: x.k.ID}, Ending: ending, File: describe(l.File)}
		if failed := t.run(ctx, l, event); failed != nil {
			err = errors.Join(err, failure.At(l.Path, failed))
		}
		request.Advance(ctx)
	}
	return err
}

func (x *finale) surveyAfterGrace(ctx context.Context) *survey {
	left := x.survey(ctx)
	if left.err != nil || len(left.busy) == 0 {
		return left
	}
	grace := lingerGrace
	if timeout, limited := request.Left(ctx); limited {
		grace = min(grace, timeout/2)
	}
	limited, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	left.awaitWriters(limited)
	return x.survey(ctx)
}

// linger ends the task in the background, once its files have no writers.
func (x *finale) linger(left *survey) {
	for _, dir := range x.Outputs {
		dir.Dir.Retain()
	}
	x.k.space.Send()
	// If the service stops first, its next run finds `dyad run` gone, and fails the task.
	x.w.store.Background.Go(func() {
		ctx := x.w.store.Background.Context()
		var err error
		rounds := retry.New(time.Millisecond, time.Second)
		for err == nil && len(left.busy) > 0 && rounds.Pause(ctx) == nil {
			left.awaitWriters(ctx)
			if left = x.survey(ctx); left.err != nil {
				err = left.err
			} else {
				err = left.publish(ctx)
			}
		}
		if ctx.Err() != nil {
			return
		}
		if err = x.finish(ctx, err); err != nil {
			x.w.store.Log.Error().Msg(err.Error())
		}
		for _, dir := range x.Outputs {
			dir.Dir.Release()
		}
	})
}

// awaitWriters returns when no file is busy any more, or one has failed.
func (s *survey) awaitWriters(ctx context.Context) {
	pauses := retry.New(time.Millisecond, 100*time.Millisecond)
	for len(s.busy) > 0 && s.err == nil && pauses.Pause(ctx) == nil {
		busy := s.busy
		s.busy, s.waiting, s.abandoned, s.skipped = nil, s.Waiting(), nil, nil
		for _, f := range busy {
			if !s.judgeDraft(f) && disk.HasWriter(f.Path) {
				s.busy = append(s.busy, f)
			}
		}
	}
}

// finish queues the end of the task's outputs, which fail if err is set.
func (x *finale) finish(ctx context.Context, err error) error {
	w, k, how := x.w, x.k, ""
	if !x.Ending.Clean() {
		how = fmt.Sprintf("on node %s %v", w.store.Node, x.Ending)
	} else if err != nil {
		how = fmt.Sprintf("on node %s could not publish its files", w.store.Node)
	}
	if how != "" {
		x.warnPartners()
	}
	err = errors.Join(err, k.space.EndTask(&k.Task, how))
	k.space.Send()
	for i, dir := range x.Outputs {
		// Whoever finds it gone must also find that the task has failed.
		if b := w.badgeOf(k, i, dir); b.exists() {
			_ = k.space.Commit(ctx, false)
			b.take()
		}
	}
	k.space.Release()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.tasks, k.ID)
	clear(k.drafts)
	return err
}

// warnPartners keeps this node's other tasks from publishing what a failed one
// may have left half written.
func (x *finale) warnPartners() {
	x.w.mu.Lock()
	defer x.w.mu.Unlock()
	for _, other := range x.w.tasks {
		for _, dir := range x.Outputs {
			overlaps := func(name string) bool { return inside(name, dir.Name) || inside(dir.Name, name) }
			other.partnerFailed = other.partnerFailed || slices.ContainsFunc(other.outputsIn(dir.Dir), overlaps)
		}
	}
}
