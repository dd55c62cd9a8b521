package writers

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/proc"
	"dyad/internal/settings"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// task is one `dyad run`.
type task struct {
	store.Task
	space *store.Space
	// ended is closed when the report of its end has been answered, with err.
	ended chan struct{}
	err   error

	// Writers.mu guards the rest.
	drafts map[*tracked]struct{}
	// dirs are its Outputs, unless the service has restarted since it began.
	dirs []store.File
	// since is when it began, or a partner that has left its files to it.
	since time.Time
	// terminated holds the processes that their parents saw SIGTERM end.
	terminated map[int]bool
	// ending says that its end has been reported, so that no draft joins it.
	ending bool
	// partnerFailed says that a task has failed that wrote its outputs too.
	partnerFailed bool
}

// outputsIn returns the names of its outputs in a directory. It needs Writers.mu.
func (k *task) outputsIn(d *store.Dir) (names []string) {
	for i, name := range k.Outputs {
		if k.space == d.Space && (k.dirs == nil || k.dirs[i].Dir.Root == d.Root) {
			names = append(names, string(name))
		}
	}
	return names
}

// inside reports whether a name is that of a directory, or lies below it.
func inside(dir, name string) bool {
	_, below := settings.Below(dir, name)
	return below || dir == ""
}

// produces needs Writers.mu.
func (k *task) produces(f store.File) bool {
	return slices.ContainsFunc(k.outputsIn(f.Dir), func(dir string) bool { return inside(dir, f.Name) })
}

func (w *Writers) addTask(note store.Task, sp *store.Space) *task {
	k := &task{Task: note, space: sp, drafts: map[*tracked]struct{}{}, terminated: map[int]bool{}, ended: make(chan struct{}), since: time.Now()}
	if note.Began != 0 {
		// This keeps the reading of the clock that nobody sets.
		k.since = k.since.Add(time.Unix(0, note.Began).Sub(k.since))
	}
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
func (w *Writers) BeginTask(sp *store.Space, p Program, outputs []store.File, writers int64, sharesStorage bool) error {
	if w.runs(p.Task) {
		return nil
	}
	note := store.Task{ID: p.Task, PID: p.PID, Namespace: sp.Namespace, Began: time.Now().UnixNano()}
	for _, dir := range outputs {
		note.Outputs = append(note.Outputs, []byte(dir.Name))
	}
	err := sp.BeginTask(&note, max(writers, 1))
	// Even after an error, some outputs may have begun, and must hear of the end.
	sp.Retain()
	k := w.addTask(note, sp)
	w.mu.Lock()
	k.dirs = outputs
	w.mu.Unlock()
	for i, dir := range outputs {
		if err == nil && isShared(dir, sharesStorage) {
			w.badgeOf(k, i, dir).put(time.Unix(0, note.Began))
		}
	}
	w.watchTask(k)
	if len(outputs) > 0 {
		sp.Send()
		outwaitTick(note.Began)
	}
	return err
}

// outwaitTick returns once a file that changes gets a later time than moment.
func outwaitTick(moment int64) {
	const longestTick = 20 * time.Millisecond
	for began := time.Now(); time.Since(began) < longestTick; time.Sleep(500 * time.Microsecond) {
		var tick unix.Timespec
		if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &tick) != nil || tick.Nano() > moment {
			return
		}
	}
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
			_ = w.endOnce(ctx, TaskEnd{Program: Program{Task: k.ID}, Ending: ending}, nil)
		}
	})
}

// HelperEnded takes the word of a task's process on how its child has ended,
// which an older kernel tells nobody else.
func (w *Writers) HelperEnded(id uint64, pid int, ending proc.Ending) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if k := w.tasks[id]; k != nil && ending.Terminated() {
		k.terminated[pid] = true
	}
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
