//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"context"
	"unsafe"

	"dyad/dtl/internal/rma"
)

func (f *fabric) send(op *operation, m frame) C.ucs_status_t {
	f.head = m.appendHead(f.head[:0])
	body := unsafe.SliceData(m.message)
	return C.worker_send(f.worker, op.link.ep, C.uint64_t(op.id), unsafe.Pointer(&f.head[0]), C.size_t(len(f.head)),
		(*C.uchar)(body), C.size_t(len(m.message)))
}

func (f *fabric) Call(ctx context.Context, peer string, message []byte, use func([]byte) error) error {
	return f.call(ctx, destination{addr: peer}, frame{kind: kindCall, message: message}, use)
}

func (f *fabric) call(ctx context.Context, to destination, m frame, use func([]byte) error) error {
	result := f.perform(ctx, to, true, func(op *operation) C.ucs_status_t {
		m.call, m.serial, m.sender = op.id, op.link.serial, f.sender
		return f.send(op, m)
	})
	if result.err != nil {
		return result.err
	}
	defer result.free()
	return use(result.answer)
}

// inbound is a call from a peer.
type inbound struct {
	frame
	fabric *fabric
	memory *C.event
}

func (in *inbound) caller() destination { return destination{string(in.sender), in.serial} }

func (in *inbound) Message() []byte { return in.message }

func (in *inbound) Put(ctx context.Context, key []byte, from rma.Buffer, n int) error {
	return in.fabric.transfer(ctx, in.caller(), put, key, from.(*buffer), n)
}

func (in *inbound) Answer(ctx context.Context, answer []byte) {
	defer in.Drop()
	f := in.fabric
	result := f.perform(ctx, in.caller(), false, func(op *operation) C.ucs_status_t {
		return f.send(op, frame{kind: kindAnswer, call: in.call, message: answer})
	})
	if result.err != nil {
		f.config.Log.Debug().Err(result.err).Msg("could not answer a peer")
	}
}

func (in *inbound) Drop() { C.free(unsafe.Pointer(in.memory)) }
