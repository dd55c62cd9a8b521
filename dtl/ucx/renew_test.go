//go:build ucx

package ucx

import (
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"dyad/dtl"
)

func TestAWorkerThatHasKnownTooManyPeersIsReplaced(t *testing.T) {
	moved := make(chan struct{})
	consumer := mustOpen(t, dtl.Config{FastOnly: true, Moved: func() { close(moved) }})
	owner := mustOpen(t, dtl.Config{FastOnly: true})
	first := consumer.(*transport).current.Load().fabric
	connect(t, consumer, consumer)()
	first.addresses.Add(maxAddresses - 1)
	connect(t, consumer, owner)()
	select {
	case <-moved:
	case <-time.After(time.Minute):
		t.Fatal("the worker is kept")
	}
	if consumer.Addr() == first.addr {
		t.Error("the address is the same")
	}
	settles(t, consumer, owner)
}

func TestADeadAddressCostsFewSockets(t *testing.T) {
	t.Setenv("UCX_TLS", "tcp")
	if !before(17) {
		t.Skip("this UCX connects without blocking, and loses no socket")
	}
	moved := make(chan struct{})
	consumer, owner := mustOpen(t, dtl.Config{Moved: func() { close(moved) }}), mustOpen(t, dtl.Config{})
	owner.Close()
	first := consumer.(*transport).current.Load()
	for range maxLeaked {
		if err := consumer.Fetch(t.Context(), owner.Addr(), nil, io.Discard); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("got %v", err)
		}
	}
	leaked := first.fabric.refusals.leaked.Load()
	if leaked == 0 || leaked > maxLeaked/8 {
		t.Fatalf("%d calls made %d connections", maxLeaked, leaked)
	}
	first.fabric.refusals.leaked.Add(maxLeaked - leaked)
	select {
	case <-moved:
	case <-time.After(time.Minute):
		t.Fatal("the worker is kept")
	}
}
