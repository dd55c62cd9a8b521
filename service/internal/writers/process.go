package writers

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"dyad/internal/failure"
	"dyad/internal/proc"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// dyingTime allows for a large process, whose memory takes a while to free.
const dyingTime = 5 * time.Second

// process is a program that has written a managed file, watched until it ends.
type process struct {
	drafts map[*tracked]struct{} // under Writers.mu
	// gone is closed when its drafts have heard of its end.
	gone chan struct{}
}

// follow makes the watched processes and tasks those that the draft has now.
func (w *Writers) follow(t *tracked) {
	var buffer [4]int
	pids := buffer[:0]
	for pid := range t.Writers {
		pids = append(pids, pid)
	}
	if slices.Equal(pids, t.watched) && len(t.tasks) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, pid := range t.watched {
		if p := w.processes[pid]; p != nil {
			delete(p.drafts, t)
		}
	}
	t.watched = append(t.watched[:0], pids...)
	for _, pid := range pids {
		w.process(pid).drafts[t] = struct{}{}
	}
	t.tasks = slices.DeleteFunc(t.tasks, func(k *task) bool {
		// What a task has left unfinished stays with it, to be judged at its end.
		stays := k.ID == t.Task().ID || t.Task().ID == 0 && t.State() == draft.Unfinished && w.tasks[k.ID] == k
		if !stays {
			delete(k.drafts, t)
		}
		return !stays
	})
}

// process needs Writers.mu.
func (w *Writers) process(pid int) *process {
	p := w.processes[pid]
	if p == nil {
		p = &process{map[*tracked]struct{}{}, make(chan struct{})}
		w.processes[pid] = p
		if pid > 0 {
			handle := proc.Open(pid)
			if !w.store.Background.Go(func() { w.watch(pid, p, handle) }) {
				handle.Close()
			}
		}
	}
	return p
}

func (w *Writers) watch(pid int, p *process, handle proc.Handle) {
	defer close(p.gone)
	ending, err := handle.Wait(w.store.Background.Context())
	if err != nil {
		return
	}
	// A request that the process sent before it ended may still add a draft.
	for {
		w.mu.Lock()
		drafts := slices.Collect(maps.Keys(p.drafts))
		if len(drafts) == 0 {
			delete(w.processes, pid)
		}
		w.mu.Unlock()
		if len(drafts) == 0 {
			return
		}
		for _, t := range drafts {
			l := t.lock()
			t.runInBackground(l, draft.Event{Kind: draft.Ended, PID: pid, Ending: endingOf(ending, false), File: describe(l.File)})
		}
	}
}

func endingOf(e proc.Ending, reported bool) draft.Ending {
	return draft.Ending{Clean: e.Clean(), Failed: e.Known && !e.Clean(), Terminated: e.Terminated(), Reported: reported, Text: e.String()}
}

func (w *Writers) draftsOf(pid int) []*tracked {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.processes[pid]; p != nil {
		return slices.Collect(maps.Keys(p.drafts))
	}
	return nil
}

// outliveDying returns once the draft has heard how its dying writers ended.
func (w *Writers) outliveDying(ctx context.Context, t *tracked) {
	l := t.lock()
	pids := slices.Clone(t.watched)
	l.Unlock()
	for _, pid := range pids {
		w.mu.Lock()
		p := w.processes[pid]
		w.mu.Unlock()
		if p != nil && pid > 0 && proc.Dying(pid) {
			select {
			case <-p.gone:
			case <-ctx.Done():
			case <-time.After(dyingTime):
			}
		}
	}
}

// Exited takes a process's, or its parent's, word that it is ending. It returns
// once the files that this releases are in the catalog, or with async, queued.
func (w *Writers) Exited(ctx context.Context, pid int, ending proc.Ending, async bool) error {
	var errs []error
	spaces := map[*store.Space]struct{}{}
	for _, t := range w.draftsOf(pid) {
		l := t.lock()
		spaces[l.Dir.Space] = struct{}{}
		event := draft.Event{Kind: draft.Ended, PID: pid, Ending: endingOf(ending, true), File: describe(l.File), Dying: t.dying(pid)}
		if !ending.Clean() {
			t.runInBackground(l, event)
		} else if err := t.run(ctx, l, event); err != nil {
			errs = append(errs, failure.At(l.Path, err))
		}
	}
	for sp := range spaces {
		errs = append(errs, sp.Commit(ctx, async))
	}
	return errors.Join(errs...)
}
