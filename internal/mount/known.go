package mount

// The service promises, for some milliseconds at a time, that nothing in a quiet tree will
// change. Its answers are kept here and not in the kernel, which cannot be held to so exact an end.

import (
	"io/fs"
	"strings"
	"sync"
	"time"

	"dyad/internal/local"
	"dyad/internal/proc"
)

// maxKnown bounds the answers that are kept, to some 50 MB.
const maxKnown = 256 << 10

type known struct {
	root string

	mu    sync.Mutex
	trees map[string]*knownTree
	count int
	// drops counts the calls of drop, since an answer may be from before one.
	drops uint64
}

type knownTree struct {
	epoch uint64
	// until is the Uptime at which the promise ends.
	until    time.Duration
	sights   map[string]local.Sight
	listings map[string]listing
}

// listing is a directory's entries, and how it was on the disk just before.
type listing struct {
	entries []fs.DirEntry
	stamp   stamp
}

// question is the moment at which the service was asked.
type question struct {
	at    time.Duration
	drops uint64
}

func (x *known) topOf(path string) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(path[len(x.root):], "/"), "/")
	return top
}

// get returns an answer that still holds, or else what to give to put.
func (x *known) get(path string) (sight local.Sight, holds bool, q question) {
	x.mu.Lock()
	defer x.mu.Unlock()
	q = question{proc.Uptime(), x.drops}
	if t := x.trees[x.topOf(path)]; t != nil && q.at < t.until {
		sight, holds = t.sights[path]
	}
	return sight, holds, q
}

// put takes the promise that has come with an answer, and with keep, the answer too.
func (x *known) put(path string, sight local.Sight, q question, keep bool) {
	if sight.Lease <= 0 {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.trees == nil || x.count >= maxKnown {
		x.trees, x.count = map[string]*knownTree{}, 0
	}
	top := x.topOf(path)
	t := x.trees[top]
	if t == nil || t.epoch != sight.Epoch {
		t = &knownTree{epoch: sight.Epoch, sights: map[string]local.Sight{}, listings: map[string]listing{}}
		x.trees[top] = t
	}
	t.until = max(t.until, q.at+sight.Lease)
	if _, had := t.sights[path]; !keep || q.drops != x.drops {
		delete(t.sights, path)
	} else if t.sights[path] = sight; !had {
		x.count++
	}
}

// list returns what read does, now or when the directory was last as it is.
func (x *known) list(path string, now stamp, read func() ([]fs.DirEntry, error)) ([]fs.DirEntry, error) {
	x.mu.Lock()
	t := x.trees[x.topOf(path)]
	if t != nil && proc.Uptime() >= t.until {
		t = nil
	} else if t != nil && t.listings[path].stamp == now {
		defer x.mu.Unlock()
		return t.listings[path].entries, nil
	}
	x.mu.Unlock()
	entries, err := read()
	// If anything has changed meanwhile, the tree that this is kept in is never used again.
	if t != nil && err == nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		t.listings[path], x.count = listing{entries, now}, x.count+len(entries)
	}
	return entries, err
}

// drop is for paths that a program here has changed, and not yet published.
func (x *known) drop(paths ...string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.drops++
	for _, path := range paths {
		delete(x.trees, x.topOf(path))
	}
}
