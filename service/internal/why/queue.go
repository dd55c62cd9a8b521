package why

// Thousands of programs may wait at once, so their questions go to the group in batches.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"dyad/internal/local"
	"dyad/internal/peer"
)

// batchTime bounds a batch, for which the catalog may not answer.
const batchTime = 3 * time.Second

type queue struct {
	mu      sync.Mutex
	asked   map[local.Question][]func(local.Reason)
	running bool
}

// Later has another goroutine call hear, with the zero Reason if there is none to be had.
func (x *Explainer) Later(q local.Question, hear func(local.Reason)) {
	x.queue.mu.Lock()
	defer x.queue.mu.Unlock()
	if x.queue.asked == nil {
		x.queue.asked = map[local.Question][]func(local.Reason){}
	}
	x.queue.asked[q] = append(x.queue.asked[q], hear)
	x.queue.running = x.queue.running || x.Store.Background.Go(x.drain)
}

func (x *Explainer) drain() {
	for {
		x.queue.mu.Lock()
		asked := x.queue.asked
		x.queue.asked, x.queue.running = nil, len(asked) > 0
		x.queue.mu.Unlock()
		if len(asked) == 0 {
			return
		}
		for questions := range peer.Batches(slices.Collect(maps.Keys(asked)), local.Question.Size) {
			ctx, cancel := context.WithTimeout(x.Store.Background.Context(), batchTime)
			reasons, err := x.explain(ctx, peer.Inquiry{Questions: questions}, false)
			if cancel(); err != nil {
				reasons = make([]local.Reason, len(questions))
			}
			for i, q := range questions {
				for _, hear := range asked[q] {
					hear(reasons[i])
				}
			}
		}
	}
}
