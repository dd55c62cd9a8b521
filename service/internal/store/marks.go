package store

import (
	"sync"

	"dyad/internal/disk"
	"dyad/internal/failure"
)

// maxMarks bounds the descriptors that marks take.
const maxMarks = 256

// marks finds directories that another service on this machine uses too.
// There a file that this service has never seen may be half written.
type marks struct {
	mu     sync.Mutex
	byRoot map[string]*disk.Mark
}

// shared marks a directory, and reports whether another service may have as well.
func (m *marks) shared(root string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if mark := m.byRoot[root]; mark != nil && !mark.Gone() {
		return mark.Shared()
	}
	for other, mark := range m.byRoot {
		if other == root || len(m.byRoot) >= maxMarks {
			mark.Close()
			delete(m.byRoot, other)
		}
	}
	mark, err := disk.NewMark(root)
	if err != nil {
		return failure.IsShortage(err)
	}
	if m.byRoot == nil {
		m.byRoot = map[string]*disk.Mark{}
	}
	m.byRoot[root] = mark
	return mark.Shared()
}

func (m *marks) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mark := range m.byRoot {
		mark.Close()
	}
	m.byRoot = nil
}
