//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"encoding/binary"
	"unsafe"

	"dyad/dtl/internal/rma"
)

// WithMapped implements rma.Mapper. The unpacked key keeps the memory mapped,
// even if the caller dies.
func (in *inbound) WithMapped(key []byte, n int, fill func(rma.HostMemory)) bool {
	f := in.fabric
	p, err := f.acquire(in.caller())
	if err != nil {
		return false
	}
	defer f.links.Release(p, false)
	if !p.Endpoint.sysv || len(key) <= keyHeader {
		return false
	}
	op := &operation{link: p.Endpoint}
	var start unsafe.Pointer
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.releaseKey(op)
	if op.link.failed() || f.useKey(op, key) != C.UCS_OK ||
		C.ucp_rkey_ptr(op.key.rkey, C.uint64_t(binary.LittleEndian.Uint64(key[8:])), &start) != C.UCS_OK {
		return false
	}
	f.mu.Unlock()
	defer f.mu.Lock()
	fill(unsafe.Slice((*byte)(start), n))
	return true
}
