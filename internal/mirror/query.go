package mirror

import (
	"maps"
	"slices"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// Lookup returns the published version of a name.
func (m *Mirror) Lookup(name string) (Entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.lookup(name)
}

// Withdrawn returns the version that removed a name that is absent, or zero. It
// is forgotten in time, unless a node may yet put the name back.
func (m *Mirror) Withdrawn(name string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.withdrawal(name)
}

// Forgotten reports whether a version that the log has had, of a name that is
// absent, must have been removed so long ago that Withdrawn no longer says so.
func (m *Mirror) Forgotten(name string, version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return version <= m.view.forgotten && m.view.hidden[xxh3.HashString(name)] == 0
}

// Displaced reports whether the log has had that version of a name of this node's,
// or a later one, and has withdrawn or replaced it since the node last settled.
func (m *Mirror) Displaced(name string, version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.displaced(name, m.Node) >= version
}

// Newest returns the version that this node's next one of a name must exceed.
func (m *Mirror) Newest(name string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	at, _ := m.view.find(name)
	current := m.view.entry("", at.file())
	if d := at.dir(); d != nil && d.made != nil {
		current.Version = max(current.Version, d.made.Version)
	}
	return max(current.Version, m.view.forgotten, m.view.withdrawal(name), m.view.displaced(name, m.Node))
}

// Claimed returns the claim on a name that a node is reading from the origin.
func (m *Mirror) Claimed(name string) (Entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	claim, ok := m.view.claims[name]
	return claim, ok
}

// Heard reports whether the log has had that entry of a node, or a later one.
func (m *Mirror) Heard(owner string, version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.known(owner).highest >= version
}

// IsDir reports whether name is a published directory, has anything published
// below it, or is a task's output.
func (m *Mirror) IsDir(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	r := m.view.rounds[name]
	return r != nil && !r.removed || m.view.dir(name) != nil
}

// IsBehindFile reports whether a file or a link is published on the way to a name.
func (m *Mirror) IsBehindFile(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, missing := m.view.find(name)
	return missing == unix.ENOTDIR
}

// LookupDir returns the entry that published a directory.
func (m *Mirror) LookupDir(name string) (Entry, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if d := m.view.dir(name); d != nil && d.made != nil {
		return m.view.entry(name, d.made), true
	}
	return Entry{}, false
}

// Activity returns that of a directory, or zero.
func (m *Mirror) Activity(name string) Activity {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if d := m.view.dir(name); d != nil {
		return d.Activity
	}
	return Activity{}
}

// Children calls visit, which must not call the Mirror, for what is published
// directly in dir. A subdirectory has no Kind.
func (m *Mirror) Children(dir string, visit func(base string, item Item)) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	d := m.view.dir(dir)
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

// Walk calls visit, which must not call the Mirror, for all that is below dir,
// until it returns false. A directory comes after its contents, and has no
// Version if it was not published itself.
func (m *Mirror) Walk(dir string, visit func(Entry) bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if d := m.view.dir(dir); d != nil {
		d.walk(func(at place, s *stored, _ *directory) bool {
			if s == nil {
				return visit(Entry{Name: at.name(), Item: Item{Kind: Dir}})
			}
			return visit(m.view.entry(at.name(), s))
		})
	}
}

// Aliases returns the other names of a file.
func (m *Mirror) Aliases(name string) []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	at, _ := m.view.find(name)
	return m.view.aliases(at)
}

// Check returns the errno with which the log would refuse a request, as far as
// the Mirror has read it.
func (m *Mirror) Check(request Entry) unix.Errno {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.check(&request)
}

// Missed returns the renames and links that this node has yet to repeat, in order,
// and how many the log has had. The node has carried out done, and last was that one's ID.
func (m *Mirror) Missed(done int, last uint64) (missed []Moved, count int) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	v := m.view
	// A node that has written to this log has read it before.
	same := done == 0 || done > 0 && done <= v.moveCount && v.members[m.Node] != nil
	if from := v.movesAfter(done - 1); len(from) > 0 && from[0].Number == done {
		same = from[0].ID == last
	}
	if same {
		for _, move := range v.movesAfter(done) {
			missed = append(missed, v.forOwnNode(move))
		}
	}
	return missed, v.moveCount
}

// Moves is how many renames and links the log has had.
func (m *Mirror) Moves() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.moveCount
}

// RenamedSince returns what has become of a name in the renames past a number, as far as those are remembered.
func (m *Mirror) RenamedSince(name string, moves int) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, move := range m.view.movesAfter(moves) {
		name = move.rename(name, move.From, move.To)
	}
	return name
}

// FormerNames returns up to limit of those that what has a name now may have had, the latest first.
func (m *Mirror) FormerNames(name string, limit int) (names []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, move := range slices.Backward(m.view.moves) {
		if former := move.rename(name, move.To, move.From); former != name && len(names) < limit {
			name, names = former, append(names, former)
		}
	}
	return names
}

// LastMove returns the ID of the last rename or link, or zero if that is forgotten.
func (m *Mirror) LastMove() uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if last := m.view.movesAfter(m.view.moveCount - 1); len(last) > 0 {
		return last[0].ID
	}
	return 0
}

// Writer returns another node that is writing a name for the first time.
func (m *Mirror) Writer(name string) (node string, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, id := range m.view.begins[name] {
		if id.owner != m.Node {
			return id.owner, true
		}
	}
	return "", false
}

// Writers returns the nodes that may be writing a name: its owner if it is
// published, and else those that have begun it, the latest first.
func (m *Mirror) Writers(name string) (nodes []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if e, published := m.view.lookup(name); published {
		return []string{e.Owner}
	}
	for _, id := range slices.Backward(m.view.begins[name]) {
		nodes = append(nodes, id.owner)
	}
	return nodes
}

// CountFiles returns how many files and links are published directly in dir.
func (m *Mirror) CountFiles(dir string) int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if d := m.view.dir(dir); d != nil {
		return len(d.files)
	}
	return 0
}

// BegunBelow returns a name below dir that a node is writing for the first time.
func (m *Mirror) BegunBelow(dir string) (name, node string, ok bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.view.begunBelow(dir)
}

// OwnBegins returns, by version, the names of this node's Begin entries that have not ended.
func (m *Mirror) OwnBegins() map[uint64]string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	names := map[uint64]string{}
	for id, name := range m.view.begun {
		if id.owner == m.Node {
			names[id.version] = name
		}
	}
	return names
}

// SoleBegin returns the version of this node's Begin entry for a name that is
// not published and has no other, or zero.
func (m *Mirror) SoleBegin(name string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	at, _ := m.view.find(name)
	if ids := m.view.begins[name]; len(ids) == 1 && ids[0].owner == m.Node && m.view.side(at) == (Side{}) {
		return ids[0].version
	}
	return 0
}

// Leases returns the Lease entries that have not ended.
func (m *Mirror) Leases() []Entry {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.view.leases))
}

// IsInLeasedTree reports whether any node has a Lease on the Tree that a name lies in.
func (m *Mirror) IsInLeasedTree(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, lease := range m.view.leases {
		if _, below := Below(lease.Name, name); below && lease.Flags&Tree != 0 {
			return true
		}
	}
	return false
}

// HoldsLease reports whether a Lease of this node's is in the log, and not ended.
func (m *Mirror) HoldsLease(version uint64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, held := m.view.leases[event{m.Node, version}]
	return held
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
// directory, and whether a later round, or the directory's removal, has made it obsolete.
func (m *Mirror) HasEvent(dir string, version uint64) (has, obsolete bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	r, id := m.view.rounds[dir], event{m.Node, version}
	return r.has(id), r.has(id) && (!r.current(id) || r.isGone())
}
