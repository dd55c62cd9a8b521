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
	err := g.run(t.Context(), &g.calls, func(claim func() bool) error {
		<-unstick
		claimed <- claim()
		return nil
	})
	if !errors.Is(err, ErrStuck) {
		t.Errorf("a stuck call gave %v", err)
	}
	if err := g.run(t.Context(), &g.calls, func(func() bool) error { panic("a call piled up behind it") }); !errors.Is(err, ErrStuck) {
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
	if err := g.run(t.Context(), &g.calls, func(func() bool) error { return nil }); err != nil {
		t.Errorf("once the library has returned: %v", err)
	}
}

func TestACallerStaysWhileItsMemoryIsInUse(t *testing.T) {
	g := &guarded{limit: time.Minute}
	ctx, cancel := context.WithCancel(t.Context())
	finished := errors.New("the work's own result")
	err := g.run(ctx, &g.calls, func(claim func() bool) error {
		claim()
		cancel()
		time.Sleep(10 * time.Millisecond)
		return finished
	})
	if !errors.Is(err, finished) {
		t.Errorf("got %v", err)
	}
}

// lateGetter lends a piece at once, and then stays in Get until it is let go.
type lateGetter struct {
	Fabric
	entered, letGo chan struct{}
	retired        chan bool
}

func (*lateGetter) Call(_ context.Context, _ string, call []byte, use func([]byte) error) error {
	m, _ := parse(call)
	return use(message{code: statusOK, ticket: m.ticket}.appendTo(nil))
}

func (f *lateGetter) Get(_ context.Context, _ string, _ []byte, into Buffer, _ int) error {
	close(f.entered)
	<-f.letGo
	f.retired <- into.(*countedBuffer).retired
	return nil
}

func TestABufferOutlivesAGetThatWasLeftBehind(t *testing.T) {
	fabric := &lateGetter{entered: make(chan struct{}), letGo: make(chan struct{}), retired: make(chan bool, 1)}
	ctx, cancel := context.WithCancel(t.Context())
	d := &download{transport: &transport{ctx: ctx, fabric: guard(fabric, time.Minute)}}
	buffer := &countedBuffer{}
	p := d.start(0, 1, buffer)
	<-fabric.entered
	cancel()
	<-p.done
	time.Sleep(10 * time.Millisecond) // room for a premature Retire
	close(fabric.letGo)
	if <-fabric.retired {
		t.Error("the buffer was retired under the library")
	}
	if d.running.Wait(); !buffer.retired {
		t.Error("the buffer was never retired")
	}
}
