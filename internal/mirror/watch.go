package mirror

import (
	"strings"
	"sync/atomic"
)

// Watcher receives when a name may have changed. It needs room for one value.
type Watcher chan struct{}

func (w Watcher) wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// watch has the Watchers of one name.
type watch struct {
	watchers map[Watcher]struct{}
	// expected is set from Expect until they are woken.
	expected atomic.Bool
}

// Watch wakes w whenever name, or anything above or below it, changes, until Unwatch.
func (m *Mirror) Watch(name string, w Watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watches[name] == nil {
		m.watches[name] = &watch{watchers: map[Watcher]struct{}{}}
		m.countAbove(name, 1)
	}
	m.watches[name].watchers[w] = struct{}{}
}

// Expect has the Mirror hear at once of the next change to a name that w watches,
// unless w has been woken already. It comes before each sleep.
func (m *Mirror) Expect(name string, w Watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(w) == 0 && !m.watches[name].expected.Swap(true) {
		m.awaits.expected.Add(1)
		m.coverNewName()
	}
}

// Unwatch undoes Watch.
func (m *Mirror) Unwatch(name string, w Watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	watch := m.watches[name]
	if delete(watch.watchers, w); len(watch.watchers) == 0 {
		m.wake(watch)
		delete(m.watches, name)
		m.countAbove(name, -1)
	}
}

// wake ends the expectation first, since a Watcher may renew it at once.
func (m *Mirror) wake(watch *watch) {
	if watch.expected.Swap(false) {
		m.awaits.expected.Add(-1)
	}
	for w := range watch.watchers {
		w.wake()
	}
}

func (m *Mirror) countAbove(name string, change int) {
	for dir, _ := Split(name); dir != ""; dir, _ = Split(dir) {
		m.watchedBelow[dir] += change
		if m.watchedBelow[dir] == 0 {
			delete(m.watchedBelow, dir)
		}
	}
}

// Wake wakes those who watch name, a directory that it brings into being, or
// a path that it blocks.
func (m *Mirror) Wake(name string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.watchedBelow[name] > 0 {
		for below, watch := range m.watches {
			if strings.HasPrefix(below, name+"/") {
				m.wake(watch)
			}
		}
	}
	for ; name != "" && len(m.watches) > 0; name, _ = Split(name) {
		if watch := m.watches[name]; watch != nil {
			m.wake(watch)
		}
	}
}

// WakeAll wakes every Watcher.
func (m *Mirror) WakeAll() {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, watch := range m.watches {
		m.wake(watch)
	}
}

func (m *Mirror) announce(changes []Change) {
	for i := range changes {
		switch c := &changes[i]; {
		case c.Refusal != 0 || c.Kind == Lease || c.Kind == EndLease || c.Kind >= Settled:
		case c.Kind == Link || c.Kind.IsEvent():
			// Links and seals bear on names below them, and are rare.
			m.WakeAll()
			return
		case c.Kind == Move || c.Kind == HardLink:
			m.Wake(c.Text)
			fallthrough
		default:
			m.Wake(c.Name)
			for _, name := range c.Aliases {
				m.Wake(name)
			}
		}
	}
}
