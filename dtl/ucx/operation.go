//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"context"
	"errors"
	"time"
	"unsafe"

	"dyad/dtl/internal/rma"
)

// maxBacklog bounds the operations that cancelled callers leave on a link.
const maxBacklog = 64

// operation is a send or a transfer. It is in fabric.operations, whose lock
// guards it, while UCX works on it or a caller waits for it.
type operation struct {
	id       uint64
	link     *link
	key      *remoteKey
	answered bool         // it ends with an answer, not when UCX is done
	underway bool         // UCX is not done
	outcome  chan outcome // nil once nobody waits
}

type outcome struct {
	answer []byte
	memory *C.event // holds the answer; the receiver frees it
	err    error
}

func (o outcome) free() { C.free(unsafe.Pointer(o.memory)) }

// deliver passes an operation its outcome, and reports whether anyone waited.
func (f *fabric) deliver(op *operation, result outcome) bool {
	waiting := op.outcome != nil
	if waiting {
		op.outcome <- result
		op.outcome = nil
	}
	if !op.underway {
		delete(f.operations, op.id)
	}
	return waiting
}

// perform runs start under the lock and waits for the operation to end.
func (f *fabric) perform(ctx context.Context, to destination, answered bool, start func(*operation) C.ucs_status_t) outcome {
	p, err := f.acquire(to)
	if err != nil {
		return outcome{err: err}
	}
	patience, err := p.Endpoint.handshake.await(ctx, f.config.Patience())
	if err != nil {
		// By its own age, since each caller may leave before the deadline.
		f.links.Release(p, time.Since(p.Endpoint.handshake.began) >= f.config.Patience())
		return outcome{err: err}
	}
	op := &operation{link: p.Endpoint, answered: answered}
	done, err := f.begin(op, start)
	if done == nil {
		f.links.Release(p, err != nil)
		return outcome{err: err}
	}
	result, err := rma.Await(ctx, patience, done)
	broken := result.err != nil
	if err != nil {
		f.mu.Lock()
		f.deliver(op, outcome{err: err})
		broken = errors.Is(err, rma.ErrTimeout) || op.link.backlog > maxBacklog
		f.mu.Unlock()
		result = <-done
	}
	f.links.Release(p, broken)
	return result
}

// begin returns no channel if the operation has ended already.
func (f *fabric) begin(op *operation, start func(*operation) C.ucs_status_t) (<-chan outcome, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if failure := op.link.failure.Load(); failure != nil {
		return nil, *failure
	}
	f.lastID++
	op.id = f.lastID
	status := start(op)
	if op.underway = status == C.UCS_INPROGRESS; op.underway {
		op.link.backlog++
	} else {
		f.releaseKey(op)
		if status != C.UCS_OK || !op.answered {
			return nil, check("reach the peer", status)
		}
	}
	op.outcome = make(chan outcome, 1)
	f.operations[op.id] = op
	return op.outcome, nil
}
