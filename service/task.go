package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/mirror"
	"dyad/internal/proc"
)

// task is one `dyad run`.
type task struct {
	id uint64
	taskNote
	space *space
	// ending makes the first report of its end the only one.
	ending sync.Once

	mu     sync.Mutex
	drafts map[*draft]struct{}
}

// taskNote is what the ledger keeps of a running task.
type taskNote struct {
	PID       int    `json:"pid"`
	Namespace string `json:"namespace"`
	// Outputs are the names of its directories, and Begins their entries' versions.
	Outputs [][]byte `json:"outputs"`
	Begins  []uint64 `json:"begins"`
}

const taskPrefix = "task\x00"

func (t *task) key() string { return fmt.Sprintf("%s%x", taskPrefix, t.id) }

func (t *task) add(d *draft) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.drafts[d] = struct{}{}
	}
}

func (t *task) remove(d *draft) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.drafts, d)
	}
}

func (s *Service) findTask(id uint64) *task {
	if id == 0 {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tasks[id]
}

func (s *Service) addTask(t *task) {
	t.drafts = map[*draft]struct{}{}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tasks[t.id] = t
}

func (c call) beginTask(writers int64) error {
	if c.Task == 0 || c.space == nil {
		return fail(unix.EINVAL, "a task needs DYAD_TASK and a managed directory")
	}
	if c.svc.findTask(c.Task) != nil {
		return c.space.commit(false)
	}
	t := &task{id: c.Task, space: c.space, taskNote: taskNote{PID: c.pid, Namespace: c.space.Namespace}}
	for i, dir := range slices.Concat(c.In, c.Out) {
		out, ok := c.target(dir)
		if !ok {
			return describe(dir, c.unmanaged(dir))
		}
		if err := disk.MakeDir(dir); err != nil {
			return describe(dir, diskFailure("make the directory", err))
		}
		if i >= len(c.In) {
			t.Outputs, t.Begins = append(t.Outputs, []byte(out.name)), append(t.Begins, c.svc.nextVersion(0))
		}
	}
	if len(t.Outputs) > 0 || c.PublishAtExit {
		note, _ := json.Marshal(t.taskNote)
		if err := c.svc.ledger.SetNote(t.key(), string(note)); err != nil {
			return err
		}
	}
	c.svc.addTask(t)
	defer c.svc.watchTask(t)
	for i, name := range t.Outputs {
		err := c.space.event(mirror.Entry{Name: string(name), Item: mirror.Item{Kind: mirror.TaskBegin, Version: t.Begins[i], Size: max(writers, 1)}})
		if err != nil {
			return err
		}
	}
	return c.space.commit(false)
}

// watchTask fails a task whose `dyad run` ends without a word.
func (s *Service) watchTask(t *task) {
	if t.PID <= 0 {
		return
	}
	s.spawn(func() {
		if ending, err := proc.Open(t.PID).Wait(s.ctx); err == nil {
			if ending.Clean() {
				ending = proc.Ending{}
			}
			_ = s.finishTask(t, ending)
			t.space.Send()
		}
	})
}

// endTask takes the wait status of the task's command, whose pid was child.
func (c call) endTask(status, child int) error {
	ending := proc.Ending{Known: true, Status: syscall.WaitStatus(status)}
	err := c.svc.exited(child, ending)
	if t := c.svc.findTask(c.Task); t != nil {
		err = errors.Join(err, c.svc.finishTask(t, ending))
	}
	if err != nil || c.space == nil {
		return err
	}
	return c.space.commit(c.Async && len(c.Out) == 0)
}

func (s *Service) finishTask(t *task, ending proc.Ending) (err error) {
	t.ending.Do(func() {
		t.mu.Lock()
		drafts := slices.Collect(maps.Keys(t.drafts))
		t.mu.Unlock()
		for _, d := range drafts {
			s.outliveDying(d)
			d.locked(func() { err = errors.Join(err, d.taskEnded(t, ending)) })
		}
		failure := ""
		if !ending.Clean() {
			failure = fmt.Sprintf("on node %s %v", s.Node, ending)
		} else if err != nil {
			failure = fmt.Sprintf("on node %s could not publish its files", s.Node)
		}
		for i, name := range t.Outputs {
			err = errors.Join(err, t.space.event(mirror.Entry{Name: string(name), Ref: t.Begins[i], Text: failure,
				Item: mirror.Item{Kind: mirror.TaskEnd, Version: s.nextVersion(0)}}))
		}
		err = errors.Join(err, s.ledger.SetNote(t.key(), ""))
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.tasks, t.id)
	})
	return err
}

func (d *draft) taskEnded(t *task, ending proc.Ending) error {
	if d.task != t {
		return nil
	}
	wasHolding := d.atExit
	d.task, d.atExit, d.heldUntil = nil, false, longAgo
	if wasHolding && !ending.Clean() {
		d.fail(fmt.Sprintf("its task %v", ending))
		return nil
	}
	if !d.letGo {
		return nil
	}
	at := d.place.Load()
	if err := d.settle(true); err != nil {
		return describe(at.path(at.name), err)
	}
	return nil
}

func (s *Service) recoverTasks() error {
	for key, note := range s.ledger.Notes(taskPrefix) {
		t := &task{}
		if _, err := fmt.Sscanf(strings.TrimPrefix(key, taskPrefix), "%x", &t.id); err != nil ||
			json.Unmarshal([]byte(note), &t.taskNote) != nil || len(t.Begins) != len(t.Outputs) {
			s.Log.Warn().Msg("skipped a senseless task in the ledger")
			continue
		}
		var err error
		if t.space, err = s.openSpace(t.Namespace); err != nil {
			return err
		}
		s.addTask(t)
	}
	return nil
}

func (s *Service) watchRecoveredTasks() {
	s.mu.RLock()
	tasks := slices.Collect(maps.Values(s.tasks))
	s.mu.RUnlock()
	for _, t := range tasks {
		s.watchTask(t)
	}
}

// taskRunning reports whether a task of this node began as that version.
func (s *Service) taskRunning(begin uint64) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, t := range s.tasks {
		if slices.Contains(t.Begins, begin) {
			return true
		}
	}
	return false
}
