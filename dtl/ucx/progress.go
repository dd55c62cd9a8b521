//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// spinsBeforeNap is how many idle polls a worker makes that UCX will not let
// sleep. It refuses while a peer's queue in shared memory is full, which for a
// frozen peer lasts until the deadline.
const spinsBeforeNap = 64

// drain makes progress until the worker may sleep, which a spinning one never may.
func (f *fabric) drain() {
	for idle := 0; ; {
		moved, asleep := f.poll()
		if asleep || f.stopping.Err() != nil {
			return
		}
		if idle++; moved {
			idle = 0
		}
		switch {
		case idle > spinsBeforeNap && !f.config.Spin:
			time.Sleep(time.Millisecond)
		case idle > 1:
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the peer may need this core
			fallthrough
		default:
			runtime.Gosched()
		}
	}
}

// poll makes progress once and hands out what came of it.
func (f *fabric) poll() (moved, asleep bool) {
	var calls []*inbound
	var failed []*link
	f.mu.Lock()
	result := C.worker_poll(f.worker)
	var next *C.event
	for e := result.events; e != nil; e = next {
		next = e.next
		switch e.kind {
		case C.EVENT_DONE:
			f.completed(uint64(e.id), e.status)
		case C.EVENT_FAILED:
			if l := f.byEndpoint[e.ep]; l != nil {
				f.fail(l, check("keep its connection to the peer", e.status))
				failed = append(failed, l)
			}
		case C.EVENT_MESSAGE:
			m := parseFrame(unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(e), C.sizeof_event)), e.length))
			switch m.kind {
			case kindCall:
				calls = append(calls, &inbound{m, f, e})
				continue
			case kindRead, kindWrite:
				if f.serveFragment(&inbound{m, f, e}) {
					continue
				}
			case kindAnswer:
				if op := f.operations[m.call]; op != nil && op.answered && f.deliver(op, outcome{answer: m.message, memory: e}) {
					continue
				}
			}
		}
		C.free(unsafe.Pointer(e))
	}
	f.mu.Unlock()
	for _, l := range failed {
		f.links.Forget(l.addr, (*link).failed)
		if f.config.Lost != nil {
			f.config.Lost(l.addr)
		}
	}
	for _, in := range calls {
		f.receive(in)
	}
	return result.moved != 0, result.asleep != 0
}

func (f *fabric) completed(id uint64, status C.ucs_status_t) {
	if h := f.handshakes[id]; h != nil {
		if status != C.UCS_OK {
			f.fail(h.link, check("reach the peer", status))
		} else {
			f.endHandshake(id)
		}
		return
	}
	op := f.operations[id]
	if op == nil {
		return
	}
	op.underway = false
	op.link.backlog--
	f.releaseKey(op)
	if status != C.UCS_OK || !op.answered || op.outcome == nil {
		f.deliver(op, outcome{err: check("reach the peer", status)})
	}
}

func (f *fabric) fail(l *link, err error) {
	l.failure.Store(&err)
	f.endHandshakes(func(h *handshake) bool { return h.link == l })
	for _, op := range f.operations {
		if op.link == l {
			f.deliver(op, outcome{err: err})
		}
	}
}
