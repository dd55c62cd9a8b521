package rma

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestACallThatNeverReturnsKeepsItsDeadline(t *testing.T) {
	g := &guarded{limit: 10 * time.Millisecond}
	unstick, claimed := make(chan struct{}), make(chan bool, 1)
	err := g.run(t.Context(), func(claim func() bool) error {
		<-unstick
		claimed <- claim()
		return nil
	})
	if !errors.Is(err, ErrStuck) {
		t.Errorf("a stuck call gave %v", err)
	}
	if err := g.run(t.Context(), func(func() bool) error { panic("a call piled up behind it") }); !errors.Is(err, ErrStuck) {
		t.Errorf("the next call gave %v", err)
	}
	close(unstick)
	if <-claimed {
		t.Error("the call may touch the memory of a caller that has left")
	}
	for g.stuck.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
	g.limit = time.Minute
	if err := g.run(t.Context(), func(func() bool) error { return nil }); err != nil {
		t.Errorf("once the library has returned: %v", err)
	}
}

func TestACallerStaysWhileItsMemoryIsInUse(t *testing.T) {
	g := &guarded{limit: time.Minute}
	ctx, cancel := context.WithCancel(t.Context())
	finished := errors.New("the work's own result")
	err := g.run(ctx, func(claim func() bool) error {
		claim()
		cancel()
		time.Sleep(10 * time.Millisecond)
		return finished
	})
	if !errors.Is(err, finished) {
		t.Errorf("got %v", err)
	}
}
