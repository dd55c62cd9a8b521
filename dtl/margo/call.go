//go:build margo

package margo

/*
#include <string.h>
#include "instance.h"

// Returns the length of the address, or 0.
static size_t caller_address(margo_instance_id margo, hg_handle_t call, char *text, hg_size_t size) {
	return margo_addr_to_string(margo, text, &size, margo_get_info(call)->addr) == HG_SUCCESS ? strlen(text) : 0;
}
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"dyad/dtl/internal/rma"
)

func (f *fabric) dial(addr string) (C.hg_addr_t, error) {
	protocol, _, _ := strings.Cut(f.addr, "://")
	if !strings.HasPrefix(addr, protocol+"://") || strings.Contains(addr, "\x00") {
		return nil, fmt.Errorf("%.60q is not an address of Margo's %s", addr, protocol)
	}
	if f.shared {
		f.met.add(addr)
	}
	text := C.CString(addr)
	defer C.free(unsafe.Pointer(text))
	var peer C.hg_addr_t
	err := check("look the peer up", C.margo_addr_lookup(f.margo, text, &peer))
	return peer, err
}

func (f *fabric) hangUp(peer C.hg_addr_t) { C.margo_addr_free(f.margo, peer) }

func (f *fabric) Forget(addr string) { f.peers.Drop(addr) }

func message(e *C.event) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(e), C.sizeof_event)), e.length)
}

// drain hands out the events that the progress thread has queued. The eventfd
// is never read: each write is a new edge, and its counter cannot fill.
func (f *fabric) drain() {
	for e, next := C.instance_take_events(f.instance), (*C.event)(nil); e != nil; e = next {
		next = e.next
		if e.call != nil {
			f.noteCaller(e)
			f.receive(&inbound{f, e})
			continue
		}
		f.callEnded(uint64(e.id), e.status == C.HG_CANCELED)
		if done := f.stopWaiting(uint64(e.id)); done != nil {
			done <- e
		} else {
			C.free(unsafe.Pointer(e))
		}
	}
}

// noteCaller adds the sender of a call to met. Only drain calls it.
func (f *fabric) noteCaller(e *C.event) {
	if !f.shared {
		return
	}
	size := C.caller_address(f.margo, e.call, &f.callerText[0], C.size_t(len(f.callerText)))
	if size > 0 {
		f.met.add(unsafe.String((*byte)(unsafe.Pointer(&f.callerText[0])), size))
	}
}

// stopWaiting returns an operation's channel to the first who asks.
func (f *fabric) stopWaiting(id uint64) chan *C.event {
	f.mu.Lock()
	defer f.mu.Unlock()
	done := f.waiting[id]
	delete(f.waiting, id)
	return done
}

// perform starts an operation and returns the event that ends it, which the
// caller frees. It does not wait for Mercury to give one up, which may never.
func (f *fabric) perform(ctx context.Context, doing string, start func(id C.uint64_t) C.hg_return_t) (*C.event, error) {
	done := make(chan *C.event, 1)
	f.mu.Lock()
	f.lastID++
	id := f.lastID
	f.waiting[id] = done
	f.mu.Unlock()
	if err := check(doing, start(C.uint64_t(id))); err != nil {
		f.stopWaiting(id)
		return nil, err
	}
	e, err := rma.Await(ctx, f.config.Patience(), done)
	if err != nil {
		if f.stopWaiting(id) != nil {
			if errors.Is(err, rma.ErrTimeout) {
				C.instance_cancel(f.instance, C.uint64_t(id))
			}
			return nil, err
		}
		e = <-done
	}
	if err := check(doing, e.status); err != nil {
		C.free(unsafe.Pointer(e))
		return nil, err
	}
	return e, nil
}

func (f *fabric) Call(ctx context.Context, addr string, call []byte, use func([]byte) error) error {
	peer, err := f.peers.Acquire(addr)
	if err != nil {
		return err
	}
	e, err := f.perform(ctx, "call the peer", func(id C.uint64_t) C.hg_return_t {
		f.callBegins(uint64(id), addr)
		f.sending.Lock()
		defer f.sending.Unlock()
		status := C.instance_call(f.instance, id, peer.Endpoint, unsafe.Pointer(&call[0]), C.uint32_t(len(call)))
		if status != C.HG_SUCCESS {
			f.callEnded(uint64(id), false)
		}
		return status
	})
	f.peers.Release(peer, err != nil && ctx.Err() == nil)
	if err != nil {
		return err
	}
	defer C.free(unsafe.Pointer(e))
	return use(message(e))
}

// inbound is a call from a peer.
type inbound struct {
	fabric *fabric
	event  *C.event
}

func (in *inbound) Message() []byte { return message(in.event) }

func (in *inbound) Put(ctx context.Context, key []byte, from rma.Buffer, n int) error {
	return in.fabric.transfer(ctx, C.HG_BULK_PUSH, C.margo_get_info(in.event.call).addr, key, from.(*buffer), n)
}

func (in *inbound) Answer(_ context.Context, answer []byte) {
	defer C.free(unsafe.Pointer(in.event))
	in.fabric.sending.Lock()
	status := C.instance_answer(in.fabric.instance, in.event.call, unsafe.Pointer(&answer[0]), C.uint32_t(len(answer)))
	in.fabric.sending.Unlock()
	if err := check("answer a peer", status); err != nil {
		in.fabric.config.Log.Debug().Err(err).Send()
	}
}

func (in *inbound) Drop() {
	C.margo_destroy(in.event.call)
	C.free(unsafe.Pointer(in.event))
}
