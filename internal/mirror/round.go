package mirror

import (
	"maps"
	"slices"
)

// event names a task or seal entry. Two nodes may choose the same version.
type event struct {
	owner   string
	version uint64
}

// round is one attempt at producing a directory, by one or more tasks.
type round struct {
	writers, begun, done int64
	// running holds the TaskBegin of each task that has not ended.
	running map[event]struct{}
	// lost holds the tasks that another node has given up on, and why. The
	// word of a task's own node, if it comes after all, overrides that.
	lost    map[event]string
	failure string
	sealed  bool
	// removed says that its directory has been removed or renamed since.
	removed bool
	// touched orders rounds by their last event. changed is when that, or the removal, came.
	touched int
	changed generation

	// seen holds the events of this round, and earlier each node's last
	// version in the rounds before.
	seen    map[event]struct{}
	earlier map[string]uint64
}

// Outcome says whether an absent name can still appear.
type Outcome struct {
	Sealed bool
	// Failure says which task failed to produce the directory, and how.
	Failure string
}

// Final reports whether waiting is pointless.
func (o Outcome) Final() bool { return o.Sealed || o.Failure != "" }

// after returns the round that follows r, which may be nil.
func (r *round) after() *round {
	next := &round{running: map[event]struct{}{}, lost: map[event]string{}, seen: map[event]struct{}{}, earlier: map[string]uint64{}}
	if r != nil {
		next.earlier = r.earlier
		for id := range r.seen {
			next.earlier[id.owner] = max(next.earlier[id.owner], id.version)
		}
	}
	return next
}

func (r *round) isGone() bool { return r.removed && len(r.running) == 0 }

func (r *round) current(id event) bool {
	_, seen := r.seen[id]
	return seen
}

func (r *round) has(id event) bool {
	return r != nil && (r.current(id) || id.version <= r.earlier[id.owner])
}

func (v *view) applyEvent(e Entry) bool {
	r, id := v.rounds[e.Name], event{e.Owner, e.Version}
	if r.has(id) {
		return false
	}
	// A writer that starts late must not wipe out its partner's failure.
	over := r != nil && len(r.running) == 0 && (r.sealed || r.begun >= r.writers)
	if r == nil || over && e.Kind == TaskBegin || e.Kind == Seal {
		r = r.after()
		v.rounds[e.Name] = r
	}
	v.events++
	r.seen[id], r.touched, r.removed = struct{}{}, v.events, r.removed && e.Kind == TaskEnd
	r.changed = v.generation
	switch e.Kind {
	case TaskBegin:
		r.writers, r.begun, r.sealed = max(r.writers, e.Size), r.begun+1, false
		r.running[id] = struct{}{}
	case TaskEnd:
		return r.endTask(e)
	default:
		r.sealed = true
	}
	return true
}

func (r *round) endTask(e Entry) bool {
	task := event{e.Owner, e.Ref}
	_, running := r.running[task]
	if _, lost := r.lost[task]; !running && !lost {
		return r.giveUpOn(e)
	}
	delete(r.running, task)
	delete(r.lost, task)
	if e.Text == "" {
		r.done++
	} else if r.failure == "" {
		r.failure = e.Text
	}
	r.sealed = r.sealed || r.failure == "" && r.done >= r.writers && len(r.running)+len(r.lost) == 0
	return true
}

// giveUpOn applies a TaskEnd that is not from the task's own node.
func (r *round) giveUpOn(e Entry) bool {
	for task := range r.running {
		if task.version == e.Ref && e.Text != "" {
			delete(r.running, task)
			r.lost[task] = e.Text
			return true
		}
	}
	return false
}

// governing returns the round of the closest directory at or above name,
// unless that one is over and something has happened to one above it since.
func (v *view) governing(name string) (dir string, best *round) {
	for len(v.rounds) > 0 {
		if r := v.rounds[name]; r != nil && (best == nil || len(best.running) == 0 && r.touched > best.touched) {
			dir, best = name, r
		}
		if name == "" {
			break
		}
		name, _ = Split(name)
	}
	return dir, best
}

func (v *view) outcome(name string) Outcome {
	_, r := v.governing(name)
	switch {
	case r == nil:
		return Outcome{}
	case r.failure == "" && len(r.lost) > 0:
		return Outcome{Failure: slices.Min(slices.Collect(maps.Values(r.lost)))}
	}
	return Outcome{r.sealed, r.failure}
}

// Progress is how far the tasks that produce a directory have come.
type Progress struct {
	Outcome
	Dir string
	// Writers is how many tasks there are to be, and Done how many have exited 0.
	Writers, Done int64
	// Running has the node of each task that has not ended.
	Running []string
}

// Progress returns that of the directory that a name waits for, if any task has begun one or it is sealed.
func (m *Mirror) Progress(name string) (p Progress, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	dir, r := m.view.governing(name)
	if r == nil {
		return p, false
	}
	p = Progress{Outcome: m.view.outcome(name), Dir: dir, Writers: max(r.writers, r.begun), Done: r.done}
	for task := range r.running {
		p.Running = append(p.Running, task.owner)
	}
	slices.Sort(p.Running)
	return p, true
}
