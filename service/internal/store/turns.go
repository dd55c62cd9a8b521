package store

import (
	"sync"
	"time"
)

// turnTime is how long a node's next change of a name waits for one that it has
// beaten to the log, so that a busy writer cannot starve the others.
const turnTime = 100 * time.Millisecond

// turns holds the names on which another node has lost a race, and when.
type turns struct {
	mu    sync.Mutex
	since map[string]time.Time
}

func (x *turns) makeWayFor(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for other, since := range x.since {
		if time.Since(since) > turnTime {
			delete(x.since, other)
		}
	}
	if x.since == nil {
		x.since = map[string]time.Time{}
	}
	x.since[name] = time.Now()
}

// IsOthersTurn reports whether a change of a name that this node owns should
// wait a moment for another node's.
func (sp *Space) IsOthersTurn(name string) bool {
	x := &sp.turns
	x.mu.Lock()
	defer x.mu.Unlock()
	since, lost := x.since[name]
	return lost && time.Since(since) < turnTime
}

func (x *turns) taken(name string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.since, name)
}
