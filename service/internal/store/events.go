package store

// Events are the entries of tasks and seals. The ledger keeps each, to put it
// back in a catalog that has lost it, until a later round of its directory,
// or the removal of that, makes it obsolete.

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"dyad/internal/failure"
	"dyad/internal/mirror"
)

const (
	eventPrefix = "event\x00"
	taskPrefix  = "task\x00"
)

type events struct {
	// mu makes this node's events reach the log in the order of their versions.
	// It is taken before the ledger's and the mirror's locks.
	mu sync.Mutex
	// kept holds, by directory, the versions that the ledger has.
	kept map[string][]uint64
}

func (x *events) keep(dir string, version uint64) {
	if x.kept == nil {
		x.kept = map[string][]uint64{}
	}
	x.kept[dir] = append(x.kept[dir], version)
}

func (sp *Space) eventPrefix() string { return eventPrefix + sp.Namespace + "\x00" }

func (sp *Space) eventKey(version uint64) string {
	return fmt.Sprintf("%s%016x", sp.eventPrefix(), version)
}

// queueEvent needs events.mu.
func (sp *Space) queueEvent(e mirror.Entry) error {
	batch := e.Append(mirror.StartBatch(nil, sp.Node))
	if err := sp.store.ledger.SetNote(sp.eventKey(e.Version), string(batch)); err != nil {
		return failure.Disk("record it", err)
	}
	sp.events.keep(e.Name, e.Version)
	sp.Queue(e)
	return nil
}

func (sp *Space) dropObsoleteEvents(dir string) {
	sp.events.mu.Lock()
	defer sp.events.mu.Unlock()
	// The versions are in order, so the obsolete ones come first.
	kept := sp.events.kept[dir]
	for ; len(kept) > 0; kept = kept[1:] {
		if _, obsolete := sp.HasEvent(dir, kept[0]); !obsolete || sp.store.ledger.SetNote(sp.eventKey(kept[0]), "") != nil {
			sp.events.kept[dir] = kept
			return
		}
	}
	delete(sp.events.kept, dir)
}

// replayEvents is the part of Rebuilt that concerns tasks and seals.
func (sp *Space) replayEvents(sent uint64, namespaceRemoved bool) {
	sp.events.mu.Lock()
	defer sp.events.mu.Unlock()
	clear(sp.events.kept)
	notes := sp.store.ledger.Notes(sp.eventPrefix())
	for _, key := range slices.Sorted(maps.Keys(notes)) {
		_ = mirror.ParseBatch([]byte(notes[key]), func(e mirror.Entry) {
			has, obsolete := sp.HasEvent(e.Name, e.Version)
			lost := !has && e.Version <= sent
			if obsolete || lost && namespaceRemoved {
				_ = sp.store.ledger.SetNote(key, "")
				return
			}
			sp.events.keep(e.Name, e.Version)
			if lost {
				sp.Queue(e)
			}
		})
	}
}

// Seal queues the word that a directory is complete.
func (sp *Space) Seal(dir string) error {
	sp.events.mu.Lock()
	defer sp.events.mu.Unlock()
	return sp.queueEvent(mirror.Entry{Name: dir, Item: mirror.Item{Kind: mirror.Seal, Version: sp.store.NewVersion(0)}})
}

// Task is what the ledger keeps of a running `dyad run`.
type Task struct {
	ID        uint64 `json:"-"`
	PID       int    `json:"pid"`
	Namespace string `json:"namespace"`
	Began     int64  `json:"began"` // in nanoseconds of the time of day
	// Outputs are the names of its directories, and Begins their entries' versions.
	Outputs [][]byte `json:"outputs"`
	Begins  []uint64 `json:"begins"`
}

func (t *Task) key() string { return fmt.Sprintf("%s%x", taskPrefix, t.ID) }

// BeginTask records a task, fills in its Begins, and queues that it is one of
// so many writers of each of its outputs.
func (sp *Space) BeginTask(t *Task, writers int64) error {
	sp.events.mu.Lock()
	defer sp.events.mu.Unlock()
	for range t.Outputs {
		t.Begins = append(t.Begins, sp.store.NewVersion(0))
	}
	note, _ := json.Marshal(t)
	if err := sp.store.ledger.SetNote(t.key(), string(note)); err != nil {
		return failure.Disk("record the task", err)
	}
	for i, name := range t.Outputs {
		if err := sp.queueEvent(mirror.Entry{Name: string(name), Item: mirror.Item{Kind: mirror.TaskBegin, Version: t.Begins[i], Size: writers}}); err != nil {
			return err
		}
	}
	return nil
}

// EndTask queues a task's end, with how it failed if it did, and forgets it.
func (sp *Space) EndTask(t *Task, failed string) error {
	sp.events.mu.Lock()
	defer sp.events.mu.Unlock()
	for i, name := range t.Outputs {
		end := mirror.Entry{Name: string(name), Ref: t.Begins[i], Text: failed, Item: mirror.Item{Kind: mirror.TaskEnd, Version: sp.store.NewVersion(0)}}
		if err := sp.queueEvent(end); err != nil {
			// Waiters must hear of it all the same.
			sp.Queue(end)
			sp.Log.Error().Err(err).Msg("cannot record the end of a task")
		}
	}
	if err := sp.store.ledger.SetNote(t.key(), ""); err != nil {
		return failure.Disk("record the end of the task", err)
	}
	return nil
}

// GiveUpOnTask fails, for the whole group, another node's task. That node's own
// word on the task overrides this.
func (sp *Space) GiveUpOnTask(begin mirror.Entry) {
	sp.events.mu.Lock()
	defer sp.events.mu.Unlock()
	sp.Queue(mirror.Entry{Name: begin.Name, Ref: begin.Version, Text: "was lost with node " + begin.Owner,
		Item: mirror.Item{Kind: mirror.TaskEnd, Version: sp.store.NewVersion(0)}})
	sp.Send()
}

// Tasks returns the tasks that the last run left running.
func (s *Store) Tasks() (tasks []Task) {
	for key, note := range s.ledger.Notes(taskPrefix) {
		id, err := strconv.ParseUint(strings.TrimPrefix(key, taskPrefix), 16, 64)
		t := Task{ID: id}
		if err != nil || json.Unmarshal([]byte(note), &t) != nil || len(t.Begins) != len(t.Outputs) {
			s.Log.Warn().Msg("skipped a senseless task in the ledger")
			continue
		}
		tasks = append(tasks, t)
	}
	return tasks
}
