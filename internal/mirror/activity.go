package mirror

// This file has what nodes are in the middle of: files that they write for the
// first time, and leases.

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

type activities struct {
	// begins holds the Begin entries that have not ended, and begun their names.
	begins map[string][]event
	begun  map[event]string
	// advisory holds those of them that are Advisory.
	advisory map[event]bool
	leases   map[event]Entry
}

func newActivities() activities {
	return activities{begins: map[string][]event{}, begun: map[event]string{}, advisory: map[event]bool{}, leases: map[event]Entry{}}
}

func (v *view) applyActivity(c *Change) unix.Errno {
	switch c.Kind {
	case Begin:
		v.addBegin(event{c.Owner, c.Version}, c.Name, c.Flags&Advisory != 0)
	case End:
		id := event{c.Owner, c.Ref}
		name, ok := v.begun[id]
		if !ok {
			return ignored
		}
		c.Name = name
		v.dropBegin(id)
	case Lease:
		v.leases[event{c.Owner, c.Version}] = c.Entry
	case EndLease:
		delete(v.leases, event{c.Text, c.Ref})
	}
	return 0
}

func (a *activities) addBegin(id event, name string, advisory bool) {
	if a.begun[id], a.begins[name] = name, append(a.begins[name], id); advisory {
		a.advisory[id] = true
	}
}

// isBegun reports whether a Begin entry takes up a name.
func (a *activities) isBegun(name string) bool {
	return slices.ContainsFunc(a.begins[name], func(id event) bool { return !a.advisory[id] })
}

func (a *activities) dropBegin(id event) {
	name := a.begun[id]
	delete(a.begun, id)
	delete(a.advisory, id)
	if a.begins[name] = slices.DeleteFunc(a.begins[name], func(other event) bool { return other == id }); len(a.begins[name]) == 0 {
		delete(a.begins, name)
	}
}

func (a *activities) endBegins(name string) {
	for _, id := range a.begins[name] {
		delete(a.begun, id)
		delete(a.advisory, id)
	}
	delete(a.begins, name)
}

func (a *activities) begunBelow(dir string) (name, node string, ok bool) {
	for id, name := range a.begun {
		if rest, below := Below(dir, name); below && rest != "" && !a.advisory[id] {
			return name, id.owner, true
		}
	}
	return "", "", false
}

// moveBegins lets files that are being written follow their directory.
func (a *activities) moveBegins(m *Moved) {
	if !m.Source.Dir && !m.Target.Dir {
		return
	}
	for id, name := range maps.Clone(a.begun) {
		if rest, ok := m.Source.carries(m.From, name, ""); ok {
			name = m.To + rest
		} else if rest, ok := m.Target.carries(m.To, name, ""); ok && m.Exchange {
			name = m.From + rest
		}
		advisory := a.advisory[id]
		a.dropBegin(id)
		a.addBegin(id, name, advisory)
	}
}
