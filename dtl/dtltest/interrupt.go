package dtltest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"dyad/dtl"
)

func wantError(t *testing.T, when string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", when, got, want)
	}
}

func (s *suite) cancel(t *testing.T) {
	p := s.pair(t, 5*shortTimeout)
	peer := p.owner.Addr()

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, "before the call", fetchContext(ctx, p.consumer, peer, order{Length: 1}, nil), context.Canceled)

	for _, length := range []int64{10, large} {
		ctx, cancel := context.WithCancel(t.Context())
		result := background(func() error {
			return fetchContext(ctx, p.consumer, peer, order{Action: hold, Length: length}, nil)
		})
		await(t, "the Handler", p.held)
		cancel()
		wantError(t, "in the Handler", await(t, "the fetch", result), context.Canceled)
		p.release <- struct{}{}
		mustWork(t, p.consumer, peer)
	}

	// Enough rounds to drain any pool that loses a buffer each time.
	for round := range int64(40) {
		ctx, cancel := context.WithCancel(t.Context())
		err := fetchContext(ctx, p.consumer, peer, order{Offset: round, Length: large},
			once(round%3*mib, func() error { cancel(); return nil }))
		cancel()
		wantError(t, "in the stream", err, context.Canceled)
	}
	mustWork(t, p.consumer, peer)
}

func (s *suite) failingDst(t *testing.T) {
	p := s.pair(t, 5*shortTimeout)
	full := errors.New("the disk is full")
	for _, c := range []struct{ length, at int64 }{{1, 0}, {100 * kib, 0}, {large, 0}, {large, 3 * mib}} {
		err := fetch(p.consumer, p.owner.Addr(), order{Length: c.length}, once(c.at, func() error { return full }))
		wantError(t, "a failed write", err, full)
		mustWork(t, p.consumer, p.owner.Addr())
	}
}

func (s *suite) stalledDst(t *testing.T) {
	p := s.pair(t, longTimeout)
	stalled, resume := make(chan struct{}), make(chan struct{})
	var results []<-chan error
	for caller := range int64(16) {
		results = append(results, background(func() error {
			return fetch(p.consumer, p.owner.Addr(), order{Offset: caller, Length: 12 * mib},
				once(mib, func() error { stalled <- struct{}{}; <-resume; return nil }))
		}))
		await(t, "a fetch beside stalled ones", stalled)
	}
	mustWork(t, p.consumer, p.owner.Addr())
	close(resume)
	for _, result := range results {
		wantError(t, "after the stall", await(t, "a stalled fetch", result), nil)
	}
}

// slowDst takes longer than the Timeout, but never stops for that long.
func (s *suite) slowDst(t *testing.T) {
	timeout := 2 * shortTimeout
	p := s.pair(t, timeout)
	start := time.Now()
	err := fetch(p.consumer, p.owner.Addr(), order{Length: large}, func(written int64) error {
		time.Sleep(time.Until(start.Add(timeout * 3 / 2 * time.Duration(written) / large)))
		return nil
	})
	wantError(t, "a slow dst", err, nil)
}

// slowDisk has more callers than buffers, whose writes each take a while. They
// must still get large pieces.
func (s *suite) slowDisk(t *testing.T) {
	const callers, size = 24, 3 * mib
	p := s.pair(t, longTimeout)
	var writes atomic.Int64
	var results []<-chan error
	for caller := range int64(callers) {
		results = append(results, background(func() error {
			paused := int64(-1)
			return fetch(p.consumer, p.owner.Addr(), order{Offset: caller, Length: size}, func(written int64) error {
				if writes.Add(1); written/mib > paused {
					paused = written / mib
					time.Sleep(120 * time.Millisecond)
				}
				return nil
			})
		}))
	}
	for _, result := range results {
		wantError(t, "a slow disk", await(t, "a slow fetch", result), nil)
	}
	// Only a back end with buffers of its own chooses the size of its pieces.
	if s.config.Direction != "" && writes.Load() > callers*8 {
		t.Errorf("%d MiB came in %d pieces", callers*size/mib, writes.Load())
	}
}

func (s *suite) slowHandler(t *testing.T) {
	p := s.pair(t, longTimeout)
	var results []<-chan error
	for caller := range int64(16) {
		results = append(results, background(func() error {
			return p.fetch(order{Action: hold, Offset: caller, Length: caller * 20 * kib})
		}))
		await(t, "a Handler beside blocked ones", p.held)
	}
	mustWork(t, p.consumer, p.owner.Addr())
	close(p.release)
	for _, result := range results {
		wantError(t, "after the wait", await(t, "a held fetch", result), nil)
	}
}

// inFlight starts one fetch that waits in the Handler and one that is slowly
// streaming until hurry is called.
func (p *pair) inFlight(t *testing.T) (results []<-chan error, hurry func()) {
	streaming := make(chan struct{})
	slow, hurry := context.WithCancel(t.Context())
	announce := once(0, func() error { close(streaming); return nil })
	results = append(results,
		background(func() error { return p.fetch(order{Action: hold, Length: 1}) }),
		background(func() error {
			return fetch(p.consumer, p.owner.Addr(), order{Length: large}, func(written int64) error {
				err := announce(written)
				select {
				case <-slow.Done():
				case <-time.After(300 * time.Millisecond):
				}
				return err
			})
		}))
	await(t, "the Handler", p.held)
	await(t, "the stream", streaming)
	return results, hurry
}

func (s *suite) closeConsumer(t *testing.T) {
	p := s.pair(t, 3*shortTimeout)
	results, _ := p.inFlight(t)
	wantError(t, "Close", await(t, "Close", background(p.consumer.Close)), nil)
	for _, result := range results {
		wantError(t, "a call in flight", await(t, "the fetch", result), dtl.ErrClosed)
	}
	wantError(t, "a call after Close", p.fetch(order{}), dtl.ErrClosed)
	close(p.release)
	mustWork(t, s.open(t, nil, longTimeout), p.owner.Addr())
}

func (s *suite) closeOwner(t *testing.T) {
	p := s.pair(t, 2*shortTimeout)
	results, hurry := p.inFlight(t)
	wantError(t, "Close", await(t, "Close", background(p.owner.Close)), nil)
	wantError(t, "right after Close", p.settled(), nil)
	hurry()
	for _, result := range results {
		if await(t, "the fetch", result) == nil {
			t.Error("a fetch outlived its owner")
		}
	}
	mustWork(t, p.consumer, s.open(t, p.handle, longTimeout).Addr())
}
