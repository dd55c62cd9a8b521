package mirror

import "strings"

// Watcher receives when a name may have changed. It needs room for one value.
type Watcher chan struct{}

func (w Watcher) wake() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// Watch wakes w whenever name, or anything above or below it, changes, until
// Unwatch. The Mirror hears of such changes at once meanwhile.
func (m *Mirror) Watch(name string, w Watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watchers[name] == nil {
		m.watchers[name] = map[Watcher]struct{}{}
		m.countAbove(name, 1)
		defer m.coverNewWatch()
	}
	m.watchers[name][w] = struct{}{}
}

// Unwatch undoes Watch.
func (m *Mirror) Unwatch(name string, w Watcher) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.watchers[name], w)
	if len(m.watchers[name]) == 0 {
		delete(m.watchers, name)
		m.countAbove(name, -1)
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

func (m *Mirror) watched() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.watchers) > 0
}

// Wake wakes those who watch name, a directory that it brings into being, or
// a path that it blocks.
func (m *Mirror) Wake(name string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.watchedBelow[name] > 0 {
		for below, watchers := range m.watchers {
			if strings.HasPrefix(below, name+"/") {
				for w := range watchers {
					w.wake()
				}
			}
		}
	}
	for ; name != "" && len(m.watchers) > 0; name, _ = Split(name) {
		for w := range m.watchers[name] {
			w.wake()
		}
	}
}

// WakeAll wakes every Watcher.
func (m *Mirror) WakeAll() {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, watchers := range m.watchers {
		for w := range watchers {
			w.wake()
		}
	}
}

func (m *Mirror) announce(changes []Change) {
	for i := range changes {
		switch c := &changes[i]; {
		case c.Refusal != 0 || c.Kind == Lease || c.Kind == EndLease || c.Kind == Settled:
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
