package mirror

import "slices"

// Glance is what a name was at one moment. A caller that takes several looks
// uses it to learn whether they all saw the same.
type Glance struct {
	name  string
	view  *view
	moves int
	from  generation
	state nameState
}

type nameState struct {
	dir                *directory
	version, withdrawn uint64
}

func (v *view) stateOf(name string) nameState {
	at, _ := v.find(name)
	return nameState{at.dir(), v.side(at).Version, v.withdrawal(name)}
}

// Glance notes what a name is now.
func (m *Mirror) Glance(name string) Glance {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return Glance{name, m.view, m.view.moveCount, m.view.generation, m.view.stateOf(name)}
}

// ChangedSince reports whether the name has been made, replaced, removed or
// renamed since, even if it was then renamed back.
func (m *Mirror) ChangedSince(g Glance) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	v := m.view
	return v != g.view || !v.isRecent(g.from) || v.stateOf(g.name) != g.state || slices.ContainsFunc(v.movesAfter(g.moves), func(move Moved) bool {
		_, left := Below(move.From, g.name)
		_, came := Below(move.To, g.name)
		return left || came
	})
}
