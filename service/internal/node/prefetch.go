package node

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"dyad/internal/failure"
	"dyad/internal/request"
)

const (
	prefetchWorkers = 8
	// maxPrefetchBytes bounds the memory of the prefetches that are queued. Each
	// call counts with its paths, and with what a goroutine and a name take.
	maxPrefetchBytes = 32 << 20
	bytesPerPrefetch = 4 << 10
	bytesPerName     = 16
)

// Prefetch fetches those of the paths that exist. Without wait it does so in
// the background, and returns as soon as the queue has room.
func (c *Caller) Prefetch(ctx context.Context, paths []string, wait bool) error {
	size := int64(bytesPerPrefetch)
	for _, path := range paths {
		if _, err := c.mustManage(path); err != nil {
			return failure.At(path, err)
		}
		size += int64(len(path)) + bytesPerName
	}
	if wait {
		// A program that waits must not queue behind the background.
		return c.fetchAll(ctx, paths, semaphore.NewWeighted(prefetchWorkers))
	}
	size = min(size, maxPrefetchBytes)
	if c.node.prefetchQueue.Acquire(ctx, size) != nil {
		return failure.Interrupted(ctx, "earlier prefetches fill the queue")
	}
	id := request.ID(ctx)
	started := c.inBackground(func(worker *Caller) {
		defer c.node.prefetchQueue.Release(size)
		ctx, end := request.New(c.node.store.Background.Context(), id, 0)
		defer end()
		if err := worker.fetchAll(ctx, paths, c.node.prefetchers); err != nil && ctx.Err() == nil {
			c.node.store.Log.Warn().Uint64("request", id).Err(err).Msg("a prefetch failed")
		}
	})
	if !started {
		return failure.ErrStopped
	}
	return nil
}

func (c *Caller) fetchAll(ctx context.Context, paths []string, slots *semaphore.Weighted) error {
	var workers errgroup.Group
	for _, path := range paths {
		if slots.Acquire(ctx, 1) != nil {
			return cmp.Or(workers.Wait(), failure.Interrupted(ctx, "the prefetch is not complete"))
		}
		workers.Go(func() error {
			defer slots.Release(1)
			t, _ := c.target(path)
			if _, _, err := c.helper().follow(ctx, t, query{need: needBytes}); err != nil {
				return failure.At(path, err)
			}
			request.Advance(ctx)
			return nil
		})
	}
	return workers.Wait()
}
