package writers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"dyad/internal/failure"
	"dyad/internal/proc"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// task is one `dyad run`. Writers.mu guards its drafts and ending.
type task struct {
	store.Task
	space  *store.Space
	drafts map[*tracked]struct{}
	// ending says that its end has been reported, so that no draft joins it.
	ending bool
	// ended is closed when that has been dealt with, and err set.
	ended chan struct{}
	err   error
}

func (w *Writers) addTask(note store.Task, sp *store.Space) *task {
	k := &task{Task: note, space: sp, drafts: map[*tracked]struct{}{}, ended: make(chan struct{})}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tasks[k.ID] = k
	return k
}

func (w *Writers) findTask(id uint64) *task {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tasks[id]
}

func (w *Writers) runs(id uint64) bool { return w.findTask(id) != nil }

// joinTask returns a program's task, if that is running, and sees to it that the
// draft hears of its end.
func (w *Writers) joinTask(t *tracked, p Program) draft.Task {
	if p.Task == 0 {
		return draft.Task{}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	k := w.tasks[p.Task]
	if k == nil || k.ending {
		return draft.Task{}
	}
	if _, joined := k.drafts[t]; !joined {
		k.drafts[t], t.tasks = struct{}{}, append(t.tasks, k)
	}
	return draft.Task{ID: k.ID, Holds: p.PublishAtExit}
}

// BeginTask starts the task of a `dyad run`, as one of so many writers of the
// output directories. The caller commits the Space.
func (w *Writers) BeginTask(sp *store.Space, p Program, outputs []string, writers int64) error {
	if w.runs(p.Task) {
		return nil
	}
	note := store.Task{ID: p.Task, PID: p.PID, Namespace: sp.Namespace}
	for _, name := range outputs {
		note.Outputs = append(note.Outputs, []byte(name))
	}
	err := sp.BeginTask(&note, max(writers, 1))
	// Even after an error, some outputs may have begun, and must hear of the end.
	sp.Retain()
	w.watchTask(w.addTask(note, sp))
	return err
}

// watchTask fails a task whose `dyad run` ends without a word.
func (w *Writers) watchTask(k *task) {
	if k.PID <= 0 {
		return
	}
	w.store.Background.Go(func() {
		ctx := w.store.Background.Context()
		if ending, err := proc.Open(k.PID).Wait(ctx); err == nil {
			if ending.Clean() {
				ending = proc.Ending{}
			}
			_ = w.endOnce(ctx, k.ID, ending, nil)
		}
	})
}

// EndTask handles the end of a task's command, whose pid was child. It publishes
// what the task has held, or leaves it unfinished, and queues the end of its
// outputs. The caller commits the Space.
func (w *Writers) EndTask(ctx context.Context, id uint64, child int, ending proc.Ending, async bool) error {
	return w.endOnce(ctx, id, ending, w.Exited(ctx, child, ending, async))
}

// endOnce lets only the first report of a task's end count. earlier is a failure
// to publish its files so far.
func (w *Writers) endOnce(ctx context.Context, id uint64, ending proc.Ending, earlier error) error {
	w.mu.Lock()
	k := w.tasks[id]
	first := k != nil && !k.ending
	if first {
		k.ending = true
	}
	w.mu.Unlock()
	if k == nil {
		return earlier
	}
	if first {
		k.err = w.endTask(ctx, k, ending, earlier)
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

func (w *Writers) endTask(ctx context.Context, k *task, ending proc.Ending, err error) error {
	w.mu.Lock()
	drafts := slices.Collect(maps.Keys(k.drafts))
	w.mu.Unlock()
	for _, t := range drafts {
		w.outliveDying(ctx, t)
		l := t.lock()
		event := draft.Event{Kind: draft.TaskEnded, Task: draft.Task{ID: k.ID}, Ending: endingOf(ending, true), File: describe(l.File)}
		if failed := t.run(ctx, l, event); failed != nil {
			err = errors.Join(err, failure.At(l.Path, failed))
		}
	}
	how := ""
	if !ending.Clean() {
		how = fmt.Sprintf("on node %s %v", w.store.Node, ending)
	} else if err != nil {
		how = fmt.Sprintf("on node %s could not publish its files", w.store.Node)
	}
	err = errors.Join(err, k.space.EndTask(&k.Task, how))
	k.space.Send()
	k.space.Release()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.tasks, k.ID)
	return err
}

// TaskRunning reports whether a task of this node began as that version.
func (w *Writers) TaskRunning(begin uint64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, k := range w.tasks {
		if slices.Contains(k.Begins, begin) {
			return true
		}
	}
	return false
}
