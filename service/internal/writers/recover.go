package writers

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"dyad/internal/ledger"
	"dyad/internal/proc"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// Recover takes up the tasks, and the given files, that the last run left.
func (w *Writers) Recover(files []store.File) {
	for _, note := range w.store.Tasks() {
		w.addTask(note, w.store.Reopen(note.Namespace))
	}
	for _, f := range files {
		l := f.Lock()
		t, mark := w.track(l), markOf(l.Record(), f.DraftNote())
		t.noted = f
		event := draft.Event{Kind: draft.Recovered, Mark: mark, File: describe(f), Task: w.joinTask(t, Program{Task: cmp.Or(mark.Task, mark.HeldBy), PublishAtExit: true})}
		for _, marked := range mark.AllWriters() {
			if marked.PID > 0 && proc.Dying(marked.PID) {
				event.Dying = append(event.Dying, marked.PID)
			}
		}
		t.runInBackground(l, event)
		w.recovered = append(w.recovered, t)
	}
}

// Resume goes on from Recover once the mirror knows the newest versions, and
// the catalog has the tasks' beginnings. Only now may anything be published.
func (w *Writers) Resume() {
	for _, t := range w.recovered {
		t.runInBackground(t.lock(), draft.Event{Kind: draft.Tick})
	}
	w.recovered = nil
	w.mu.Lock()
	tasks := slices.Collect(maps.Values(w.tasks))
	w.mu.Unlock()
	for _, k := range tasks {
		w.watchTask(k)
	}
}

// unseenPID stands in the ledger for a writer whose pid cannot be seen. It is
// above any pid, since zero there means that a writer failed.
const unseenPID = 1 << 30

func (t *tracked) record(l store.Locked, m draft.Mark) error {
	if err := t.noteDetails(l.File, m.Details); err != nil {
		return err
	}
	switch m.Kind {
	case draft.Begun:
		return l.Mark(ledger.Begun, uint64(cmp.Or(m.PID, unseenPID)))
	case draft.Complete:
		return l.Mark(ledger.Held, m.Task)
	}
	return l.Mark(ledger.Begun, 0)
}

func (t *tracked) noteDetails(f store.File, c draft.Details) error {
	alone := c.Equal(draft.Details{})
	if t.noted.Dir != nil && (alone || t.noted != f) {
		if err := t.noted.SetDraftNote(""); err != nil {
			return err
		}
		t.noted = store.File{}
	}
	if alone {
		return nil
	}
	note, _ := json.Marshal(c)
	t.noted = f
	return f.SetDraftNote(string(note))
}

func markOf(r ledger.Record, note string) draft.Mark {
	switch {
	case r.Flags&ledger.Held != 0:
		return draft.Mark{Kind: draft.Complete, Task: r.Holder}
	case r.Holder == 0:
		return draft.Mark{Kind: draft.Failed}
	}
	mark := draft.Mark{Kind: draft.Begun, PID: int(r.Holder % unseenPID)}
	_ = json.Unmarshal([]byte(note), &mark.Details)
	return mark
}
