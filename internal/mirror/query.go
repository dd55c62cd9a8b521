package mirror

import "github.com/zeebo/xxh3"

// Lookup returns the published version of a name.
func (m *Mirror) Lookup(name string) (Entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.lookup(name)
}

// Withdrawn returns the version that removed a name that is absent, or zero.
func (m *Mirror) Withdrawn(name string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.withdrawn[xxh3.HashString(name)]
}

// Claimed returns the claim on a name that a node is reading from the origin.
func (m *Mirror) Claimed(name string) (Entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	claim, ok := m.view.claims[name]
	return claim, ok
}

// IsDir reports whether anything is published below name, or a task has it
// as its output.
func (m *Mirror) IsDir(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.dirs[name] != nil || m.view.rounds[name] != nil
}

// Children calls visit, which must not call the Mirror, for what is published
// directly in dir. A subdirectory has no Kind.
func (m *Mirror) Children(dir string, visit func(base string, item Item)) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	d := m.view.dirs[dir]
	if d == nil {
		return
	}
	for base, s := range d.files {
		visit(base, s.Item)
	}
	for base := range d.subdirs {
		if d.files[base] == nil {
			visit(base, Item{})
		}
	}
}

// Gate says whether name lies in a directory that is sealed or has failed.
func (m *Mirror) Gate(name string) Gate {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.gate(name)
}

// Producers returns the TaskBegin entries of the tasks that name waits for.
func (m *Mirror) Producers(name string) []Entry {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var tasks []Entry
	if dir, r := m.view.governing(name); r != nil {
		for version, node := range r.running {
			tasks = append(tasks, Entry{Item: Item{Kind: TaskBegin, Version: version}, Name: dir, Owner: node})
		}
	}
	return tasks
}

// HasEvent reports whether the log has the task or seal entry of that version.
func (m *Mirror) HasEvent(version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, ok := m.view.events[version]
	return ok
}
