//go:build flux

package fluxkvs

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"dyad/internal/retry"
)

const (
	// segmentLength is the mean number of batches in a segment.
	segmentLength = 32
	// Flux frees a removed namespace's name only at its next heartbeat.
	removalPause   = 50 * time.Millisecond
	removalTimeout = time.Minute
)

// appender writes one namespace's log.
type appender struct {
	store     store
	namespace string
	// id is the log that the namespace held when last seen, or zero.
	id atomic.Uint64
	// count starts at random, so that writers in step roll at different
	// times and short-lived ones do their share.
	count atomic.Uint64
}

// add appends batch, and reports whether it is this writer's turn to roll.
func (a *appender) add(ctx context.Context, batch []byte) (due bool, err error) {
	var refused uint64
	for {
		id := a.id.Load()
		if id == 0 {
			if id, err = a.begin(ctx); err != nil {
				return false, err
			}
			a.id.Store(id)
		}
		err := a.store.commit(ctx, a.namespace, appending(id, batch)...)
		switch {
		case err == nil:
			return a.count.Add(1)%segmentLength == 0, nil
		case !overtaken(err):
			return false, err
		case id == refused:
			return false, errDamaged
		}
		refused = id
		a.id.CompareAndSwap(id, 0)
	}
}

// overtaken reports whether a commit did nothing, because another writer's commit
// or the namespace's removal came first.
func overtaken(err error) bool {
	return errors.Is(err, syscall.EISDIR) || errors.Is(err, errNoNamespace)
}

func (a *appender) look(ctx context.Context) (*snapshot, error) {
	latest, err := a.store.latest(ctx, a.namespace)
	if err != nil {
		return nil, err
	}
	return a.store.snapshot(ctx, latest)
}

// begin returns the namespace's log, making whatever is missing.
func (a *appender) begin(ctx context.Context) (uint64, error) {
	pauses := retry.New(time.Millisecond, removalPause)
	for deadline := time.Now().Add(removalTimeout); ; {
		view, err := a.look(ctx)
		if err != nil {
			return 0, err
		}
		if view.id != 0 {
			return view.id, nil
		}
		if view.top == nil {
			err = a.store.createNamespace(ctx, a.namespace)
		}
		if err == nil {
			id := rand.Uint64() | 1
			if err = a.store.compete(ctx, a.namespace, beginning(id)...); err == nil {
				return id, nil
			}
		}
		if !overtaken(err) && !errors.Is(err, syscall.EEXIST) || time.Now().After(deadline) {
			return 0, err
		}
		if pauses.Pause(ctx) != nil {
			return 0, ctx.Err()
		}
	}
}

// roll opens the next segment. Nothing is lost if it fails: this one grows
// until another writer's turn.
func (a *appender) roll(ctx context.Context, heard *follower) error {
	id := a.id.Load()
	var top directory
	err := a.store.lookup(ctx, a.namespace, ".", flagReadDir, &top)
	if _, same := top[selfKey(id)]; err == nil && same {
		open := top.openSegment()
		previous, ok := top[segmentKey(open-1)]
		if !ok {
			return errDamaged
		}
		err = a.store.compete(ctx, a.namespace, rolling(id, open, previous, heard.packed(id, open-1))...)
	}
	if overtaken(err) {
		return nil
	}
	return err
}
