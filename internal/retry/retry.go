// Package retry spaces out repeated attempts. The pauses are random, so that
// nodes that failed together do not all try again together.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Backoff yields pauses that double, each off by up to a half either way.
type Backoff struct{ pauses backoff.ExponentialBackOff }

// New returns a Backoff whose pauses grow from about first to about longest.
func New(first, longest time.Duration) Backoff {
	return Backoff{backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.5}}
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration { return b.pauses.NextBackOff() }

// Pause sleeps for the next pause, or returns why ctx ended.
func (b *Backoff) Pause(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Sleep sleeps for d, or returns why ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
