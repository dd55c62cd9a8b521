package mirror

import (
	"slices"

	"github.com/zeebo/xxh3"
)

// Glance is what a name was at one moment. A caller that takes several looks
// uses it to learn whether they all saw the same.
type Glance struct {
	name  string
	view  *view
	moves int
	state nameState
}

type nameState struct {
	dir                *directory
	version, withdrawn uint64
}

func (v *view) stateOf(name string) nameState {
	at, _ := v.find(name)
	return nameState{at.dir(), v.side(at).Version, v.withdrawn[xxh3.HashString(name)]}
}

// Glance notes what a name is now.
func (m *Mirror) Glance(name string) Glance {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return Glance{name, m.view, len(m.view.moves), m.view.stateOf(name)}
}

// ChangedSince reports whether the name has been made, replaced, removed or
// renamed since, even if it was then renamed back.
func (m *Mirror) ChangedSince(g Glance) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view != g.view || m.view.stateOf(g.name) != g.state || slices.ContainsFunc(m.view.moves[g.moves:], func(move Moved) bool {
		_, left := Below(move.From, g.name)
		_, came := Below(move.To, g.name)
		return left || came
	})
}
