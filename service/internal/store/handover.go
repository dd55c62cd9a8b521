package store

// A node that keeps up with a producer waits for the next file at that
// producer, which hands the file over before the catalog has its entry.

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"dyad/internal/mirror"
)

// earlyTime is how long the catalog is given to catch up with such a file.
const earlyTime = 2 * time.Second

// earlyFile is the last that an owner handed over. An owner's entries arrive
// in order, so it stands for those before.
type earlyFile struct {
	entry mirror.Entry
	until time.Time
}

// NoteEarly makes Refresh wait for the entry of a file that was handed over, so
// that no name that was opened here is then reported absent.
func (sp *Space) NoteEarly(e mirror.Entry) {
	sp.early.Store(e.Owner, &earlyFile{e, time.Now().Add(earlyTime)})
}

func (sp *Space) earlyFiles() (files []*earlyFile) {
	sp.early.Range(func(_, file any) bool {
		files = append(files, file.(*earlyFile))
		return true
	})
	return files
}

// hasAll reports whether the mirror has heard of each file, or is out of time to.
func (sp *Space) hasAll(files []*earlyFile) bool {
	for _, file := range files {
		e := file.entry
		if !sp.Heard(e.Owner, e.Version) && time.Now().Before(file.until) {
			return false
		}
		sp.early.CompareAndDelete(e.Owner, file)
	}
	return true
}

// expected are the names that other nodes wait for here.
type expected struct {
	count  atomic.Int32
	mu     sync.Mutex
	byName map[string]*expectation
}

type expectation struct {
	published chan struct{}
	nodes     int
}

// Expect returns a channel that is closed when this node next publishes a name,
// unless stop has been called.
func (sp *Space) Expect(name string) (published <-chan struct{}, stop func()) {
	x := &sp.expected
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byName == nil {
		x.byName = map[string]*expectation{}
	}
	one := x.byName[name]
	if one == nil {
		one = &expectation{published: make(chan struct{})}
		x.byName[name] = one
	}
	one.nodes++
	x.count.Add(1)
	return one.published, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.count.Add(-1)
		one.nodes--
		if one.nodes == 0 && x.byName[name] == one {
			delete(x.byName, name)
		}
	}
}

func (x *expected) fulfil(name string) {
	if x.count.Load() == 0 {
		return
	}
	x.mu.Lock()
	one := x.byName[name]
	delete(x.byName, name)
	x.mu.Unlock()
	if one != nil {
		close(one.published)
		// Yielding lets the reply go out on this thread, before the writer's answer.
		runtime.Gosched()
	}
}
