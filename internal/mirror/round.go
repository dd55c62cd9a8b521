package mirror

// round is one go at producing a directory, by one or more tasks.
type round struct {
	writers, begun, done int64
	// running holds the node of each task that has not ended.
	running map[uint64]string
	failure string
	sealed  bool
	// touched orders rounds by their last event.
	touched int
}

// Gate says whether an absent name can still appear.
type Gate struct {
	Sealed bool
	// Failure says which task failed to produce the directory, and how.
	Failure string
}

// Closed reports whether waiting is pointless.
func (g Gate) Closed() bool { return g.Sealed || g.Failure != "" }

func (v *view) applyEvent(e Entry) bool {
	if _, seen := v.events[e.Version]; seen {
		return false
	}
	v.events[e.Version] = struct{}{}
	r := v.rounds[e.Name]
	// A writer that starts late must not wipe out its partner's failure.
	over := r != nil && len(r.running) == 0 && (r.sealed || r.begun >= r.writers)
	if r == nil || over && e.Kind == TaskBegin {
		r = &round{running: map[uint64]string{}}
		v.rounds[e.Name] = r
	}
	r.touched = len(v.events)
	switch e.Kind {
	case TaskBegin:
		r.writers, r.begun, r.sealed = max(r.writers, e.Size), r.begun+1, false
		r.running[e.Version] = e.Owner
	case TaskEnd:
		if _, ok := r.running[e.Ref]; !ok {
			return false
		}
		delete(r.running, e.Ref)
		if e.Text == "" {
			r.done++
		} else if r.failure == "" {
			r.failure = e.Text
		}
		r.sealed = r.sealed || r.failure == "" && r.done >= r.writers && len(r.running) == 0
	default:
		r.sealed, r.failure = true, ""
		clear(r.running)
	}
	return true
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

func (v *view) gate(name string) Gate {
	if _, r := v.governing(name); r != nil {
		return Gate{r.sealed, r.failure}
	}
	return Gate{}
}
