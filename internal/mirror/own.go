package mirror

// This file has what a view keeps for its own node: what became of that node's
// entries, and which other nodes must hear of them before a call returns.

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

type own struct {
	node string
	// handlers is set in a view that is for a snapshot. It is stored.handled for every node.
	handlers map[*stored][]handler

	// concerned holds the nodes that answer from their own mirror for something
	// that this node has changed, each with the count of concerns at the time.
	concerned map[string]uint64
	concerns  uint64
	// Only its entries after concernsAfter count for that.
	concernsAfter uint64
	// concerning is set while an entry is applied whose nodes are wanted in affected.
	// With witnessing, those of other nodes' entries are.
	concerning, witnessing bool
	affected               []string
}

func newOwn(node string) own {
	return own{node: node, concerned: map[string]uint64{}}
}

func (o *own) concern(node string) {
	if node != o.node {
		o.concerns++
		o.concerned[node] = o.concerns
	}
}

func (o *own) affect(node string) {
	if node != o.node && !slices.Contains(o.affected, node) {
		o.affected = append(o.affected, node)
	}
}

// concernLessees concerns the nodes whose lease passes a test.
func (v *view) concernLessees(affected func(lease *Entry) bool) {
	if !v.concerning {
		return
	}
	for _, lease := range v.leases {
		if affected(&lease) {
			v.affect(lease.Owner)
		}
	}
}

// concernCreators is for a change in where a path leads.
func (v *view) concernCreators() {
	v.concernLessees(func(lease *Entry) bool { return lease.Flags&Listing == 0 })
}

// concernChange is for a version that a name no longer has.
func (v *view) concernChange(old Entry) {
	if v.concerning {
		v.affect(old.Owner)
		dir, _ := Split(old.Name)
		v.concernLessees(func(lease *Entry) bool { return lease.Flags&Listing != 0 && lease.Name == dir })
	}
}

func (v *view) concernTreeLessees(c *Change) {
	v.concernLessees(func(lease *Entry) (below bool) {
		if lease.Flags&Tree != 0 {
			for name := range c.Names {
				if _, below = Below(lease.Name, name); below {
					break
				}
			}
		}
		return below
	})
}

// concernTree is for a file or a directory that is about to move.
func (v *view) concernTree(at place, name string) {
	if !v.concerning {
		return
	}
	if s := at.file(); s != nil {
		if v.concernChange(v.entry(name, s)); s.Kind == Link {
			v.concernCreators()
		}
		return
	}
	v.concernLessees(func(*Entry) bool { return true })
	at.dir().walk(func(_ place, s *stored, sub *directory) bool {
		if sub == nil {
			v.affect(v.owners[s.owner])
		}
		return true
	})
}

// Concerned returns the nodes that must hear of this node's entries so far, each
// with the mark to give to Told.
func (m *Mirror) Concerned() map[string]uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if len(m.view.concerned) == 0 {
		return nil
	}
	return maps.Clone(m.view.concerned)
}

// Told notes that a node has heard of what Concerned marked.
func (m *Mirror) Told(node string, mark uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view.concerned[node] <= mark {
		delete(m.view.concerned, node)
	}
}

// Refusal returns why the log has refused an entry of this node's, or zero.
func (m *Mirror) Refusal(version uint64) unix.Errno {
	m.mu.RLock()
	defer m.mu.RUnlock()
	refusal, _ := m.refusals.get(version)
	return refusal
}

// Accepted reports whether the log has carried out a request with that token.
func (m *Mirror) Accepted(token uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.hasToken(token)
}

// Lost reports whether a version of this node's has been removed or replaced,
// under whichever name it had by then.
func (m *Mirror) Lost(version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, lost := m.view.known(m.Node).lost[version]
	return lost
}

// handler is a node that has renamed a version.
type handler struct {
	node    string
	version uint64
}

func (o *own) handle(s *stored, node string) {
	if h := (handler{node, s.Version}); o.handlers == nil {
		s.handled = s.handled || node == o.node
	} else if !slices.Contains(o.handlers[s], h) {
		o.handlers[s] = append(o.handlers[s], h)
	}
}

func (o *own) handleTree(p place, node string) {
	mark := func(_ place, s *stored, _ *directory) bool {
		if s != nil {
			o.handle(s, node)
		}
		return true
	}
	if mark(p, p.file(), nil); p.dir() != nil {
		mark(p, p.dir().made, nil)
		p.dir().walk(mark)
	}
}

// Handle notes that this node has set a file's mode or time.
func (m *Mirror) Handle(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if at, _ := m.view.find(name); at.file() != nil {
		m.view.handleTree(at, m.Node)
	}
}

// Handled reports whether this node has renamed what a name has now, or has set its
// mode or time. Without --posix that lets it remove the name, as if it owned it.
func (m *Mirror) Handled(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	at, _ := m.view.find(name)
	s := at.file()
	if d := at.dir(); s == nil && d != nil {
		s = d.made
	}
	return s != nil && s.handled
}
