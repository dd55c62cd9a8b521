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

// Displaced reports whether the log has had that version of a name, or a later
// one of the same node, and has since withdrawn or replaced it.
func (m *Mirror) Displaced(name, owner string, version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.view.displaced) > 0 && m.view.displaced[displacedKey(name, owner)] >= version
}

// Newest returns the version that this node's next one of a name must exceed.
func (m *Mirror) Newest(name string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	current, _ := m.view.lookup(name)
	if len(m.view.displaced)+len(m.view.withdrawn) == 0 {
		return current.Version
	}
	return max(current.Version, m.view.withdrawn[xxh3.HashString(name)], m.view.displaced[displacedKey(name, m.Node)])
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

// Outcome says whether name lies in a directory that is sealed or has failed.
func (m *Mirror) Outcome(name string) Outcome {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.outcome(name)
}

// Producers returns the TaskBegin entries of the tasks that name waits for.
func (m *Mirror) Producers(name string) []Entry {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var tasks []Entry
	if dir, r := m.view.governing(name); r != nil {
		for task := range r.running {
			tasks = append(tasks, Entry{Item: Item{Kind: TaskBegin, Version: task.version}, Name: dir, Owner: task.owner})
		}
	}
	return tasks
}

// HasEvent reports whether the log has this node's task or seal entry for a
// directory, and whether a later round has made it obsolete.
func (m *Mirror) HasEvent(dir string, version uint64) (has, obsolete bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	r, id := m.view.rounds[dir], event{m.Node, version}
	return r.has(id), r.has(id) && !r.current(id)
}
