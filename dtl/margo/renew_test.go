//go:build margo

package margo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"dyad/dtl"
)

func TestAnInstanceThatHasOutlivedTooManyPeersIsReplaced(t *testing.T) {
	const noProcess = 1 << 23 // above the kernel's highest ID
	openShared := func(moved func()) dtl.Transport {
		transport, err := Backend().Open(dtl.Config{Protocol: "na+sm", Moved: moved,
			Handler: func(context.Context, []byte, *dtl.Reply) error { return nil }})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { transport.Close() })
		return transport
	}
	moved, addr := make(chan struct{}), make(chan string, 1)
	owner, consumer := openShared(func() { close(moved) }), openShared(nil)
	fetch := func() {
		if err := consumer.Fetch(t.Context(), owner.Addr(), nil, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	fetch()
	first := owner.(*renewing).current.Load()
	for side, other := range map[dtl.Transport]dtl.Transport{owner: consumer, consumer: owner} {
		met := &side.(*renewing).current.Load().fabric.met
		met.mu.Lock()
		if _, ok := met.addrs[other.Addr()]; !ok || len(met.addrs) != 1 {
			t.Errorf("%s has met %v, want %s", side.Addr(), met.addrs, other.Addr())
		}
		met.mu.Unlock()
	}
	// A call that a dead peer will never answer must not keep it from being freed.
	silent, err := Backend().Open(dtl.Config{Protocol: "na+sm", Handler: func(ctx context.Context, _ []byte, _ *dtl.Reply) error {
		dtl.Forget(owner, <-addr)
		<-ctx.Done()
		return ctx.Err()
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	addr <- silent.Addr()
	if err := owner.Fetch(t.Context(), silent.Addr(), nil, io.Discard); !errors.Is(err, dtl.ErrForgotten) {
		t.Fatalf("got %v", err)
	}
	first.fabric.mu.Lock()
	if len(first.fabric.callees) != 1 {
		t.Errorf("the calls under way go to %v", first.fabric.callees)
	}
	for id := range first.fabric.callees {
		first.fabric.callees[id] = fmt.Sprint(sharedPrefix, noProcess, "-0") // as if that peer had died
	}
	first.fabric.mu.Unlock()
	for i := range maxDead {
		first.fabric.met.add(fmt.Sprint(sharedPrefix, noProcess+i, "-0"))
	}
	select {
	case <-moved:
	case <-time.After(time.Minute):
		t.Fatal("the instance is kept")
	}
	fetch()
	if first.Close(); !first.fabric.freed || owner.Addr() == first.Addr() {
		t.Errorf("freed is %v, and the address went from %s to %s", first.fabric.freed, first.Addr(), owner.Addr())
	}
}
