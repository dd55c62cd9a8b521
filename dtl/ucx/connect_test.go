//go:build ucx

package ucx

import (
	"context"
	"fmt"
	"testing"
	"time"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
)

// stepped returns a fabric that makes progress only when the test polls it.
func stepped(t *testing.T, receive func(rma.Inbound)) *fabric {
	t.Helper()
	f, err := open(dtl.Config{}, receive)
	if err != nil {
		t.Fatal(err)
	}
	f.wakeup.Close()
	f.running.Wait()
	return f
}

// leaveCall dials, or once connected sends a call. It waits for neither.
func leaveCall(from, to *fabric, size int) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = from.Call(ended, to.addr, make([]byte, size), func([]byte) error { return nil })
}

func step(f *fabric) {
	time.Sleep(2 * time.Millisecond) // UCX accepts connections on a thread of its own
	f.poll()
}

// A caller that dials again makes the two sides number their connections
// differently. UCX then queues what it sends back, and 1.13 aborts if that is a
// reply to a wire-up and the caller dies.
func TestACallerEndsAtEachStepOfConnecting(t *testing.T) {
	t.Setenv("UCX_TLS", "tcp")
	for steps := range 6 {
		t.Run(fmt.Sprint(steps), func(t *testing.T) {
			heard := 0
			owner := stepped(t, func(in rma.Inbound) { heard++; in.Drop() })
			defer owner.Close()
			caller := stepped(t, rma.Inbound.Drop)
			leaveCall(caller, owner, 1)
			caller.links.Forget(owner.addr, func(*link) bool { return true })
			leaveCall(caller, owner, 1)
			for range steps {
				step(caller)
				leaveCall(caller, owner, 1)
				step(owner)
			}
			caller.destroy()
			for range 5 {
				step(owner)
			}

			next := stepped(t, rma.Inbound.Drop)
			defer next.Close()
			for before, deadline := heard, time.Now().Add(time.Minute); heard == before; step(owner) {
				leaveCall(next, owner, 1)
				if step(next); time.Now().After(deadline) {
					t.Fatal("the owner hears nobody any more")
				}
			}
		})
	}
}

// The caller ends with the owner's acknowledgement unread, which resets the
// socket that UCX would reuse for the owner's own connection.
func TestDiallingAPeerThatEndedWhileItConnected(t *testing.T) {
	t.Setenv("UCX_TLS", "tcp")
	owner, caller := stepped(t, rma.Inbound.Drop), stepped(t, rma.Inbound.Drop)
	defer owner.Close()
	leaveCall(caller, owner, 1)
	for range 5 {
		step(owner)
	}
	caller.destroy()
	leaveCall(owner, caller, 1)
	for deadline := time.Now().Add(time.Minute); len(owner.byEndpoint) > 0; step(owner) {
		if time.Now().After(deadline) {
			t.Fatal("the owner keeps its link to the dead peer")
		}
	}
}

func TestALinkThatIsGivenUpLingersUntilItIsConnected(t *testing.T) {
	t.Setenv("UCX_TLS", "tcp")
	owner, caller := stepped(t, rma.Inbound.Drop), stepped(t, rma.Inbound.Drop)
	defer owner.Close()
	defer caller.Close()
	leaveCall(caller, owner, 1)
	caller.Forget(owner.addr)
	if step(caller); len(caller.byEndpoint) != 1 {
		t.Fatal("the link closed before the owner had answered")
	}
	for deadline := time.Now().Add(time.Minute); len(caller.byEndpoint) > 0; step(caller) {
		if step(owner); time.Now().After(deadline) {
			t.Fatal("the link lingers on")
		}
	}
}
