package request

import (
	"context"
	"time"
)

const (
	// Linger is how long work goes on unwanted. A program that a signal has
	// interrupted mostly asks again at once.
	Linger = time.Second
	// AskEvery is how often WhileWanted asks.
	AskEvery = Linger / 4
)

// WhileWanted returns a context that ends, for a cause, once wanted has been false
// for about Linger. That is called from another goroutine, but not after stop.
func WhileWanted(parent context.Context, wanted func() bool, cause error) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	done := make(chan struct{})
	// Most work ends before the first question, and needs no goroutine.
	timer := time.AfterFunc(AskEvery, func() {
		defer close(done)
		// It counts answers, since the clock goes on while the process is paused.
		for refusals := 0; ; {
			if wanted() {
				refusals = 0
			} else if refusals++; refusals == int(Linger/AskEvery) {
				break
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(AskEvery):
			}
		}
		cancel(cause)
	})
	return ctx, func() {
		if cancel(nil); !timer.Stop() {
			<-done
		}
	}
}
