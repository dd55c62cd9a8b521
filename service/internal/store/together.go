package store

import (
	"slices"
	"sync"

	"dyad/internal/mirror"
)

// Together collects the entries of a rename that a program has made itself, so
// that other nodes see all of it or none. The nil Together collects nothing.
type Together struct {
	mu      sync.Mutex
	ended   bool
	files   []File
	entries []mirror.Entry
}

func (t *Together) queue(f File, e mirror.Entry) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.ended {
			t.files, t.entries = append(t.files, f), append(t.entries, f.Dir.Space.AsOfNow(e))
			return
		}
	}
	f.Dir.Space.Queue(e)
}

// PublishDir is File.PublishDir as part of the rename.
func (t *Together) PublishDir(f File) error { return f.publishDir(t) }

// WithdrawDir takes a directory that has been renamed away out of the catalog.
func (t *Together) WithdrawDir(f File) {
	f.Dir.making.Lock()
	defer f.Dir.making.Unlock()
	f.Dir.reshaped.Add(1)
	f.forgetDir()
	t.queue(f, f.removalOfDir())
}

// End queues the entries. The caller commits the Space.
func (t *Together) End(sp *Space) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	i := -1
	// One that another program has outdated meanwhile would come after its successor.
	entries := slices.DeleteFunc(t.entries, func(e mirror.Entry) bool {
		i++
		r := t.files[i].Record()
		return (e.Kind == mirror.File || e.Kind == mirror.Link) && r.Version != e.Version && !r.Owned()
	})
	// What goes makes room for what comes.
	rank := map[mirror.Kind]int{mirror.Withdraw: -3, mirror.RemoveDir: -2, mirror.Dir: -1}
	slices.SortStableFunc(entries, func(a, b mirror.Entry) int { return rank[a.Kind] - rank[b.Kind] })
	sp.QueueTogether(entries, len(t.entries)-len(entries))
}
