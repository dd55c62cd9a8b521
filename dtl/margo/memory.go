//go:build margo

package margo

/*
#include "instance.h"

static hg_return_t register_memory(margo_instance_id margo, void *memory, hg_size_t size, hg_bulk_t *bulk) {
	return margo_bulk_create(margo, 1, &memory, &size, HG_BULK_READWRITE, bulk);
}
*/
import "C"

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"dyad/dtl/internal/rma"

	"golang.org/x/sys/unix"
)

type buffer struct {
	rma.HostMemory
	fabric *fabric
	bulk   C.hg_bulk_t
	key    []byte
}

func (f *fabric) Register(size int) (rma.Buffer, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("allocating a buffer: %w", err)
	}
	var bulk C.hg_bulk_t
	var key []byte
	status := C.register_memory(f.margo, unsafe.Pointer(&memory[0]), C.hg_size_t(size), &bulk)
	if status == C.HG_SUCCESS {
		key = make([]byte, C.margo_bulk_get_serialize_size(bulk, 0))
		if status = C.margo_bulk_serialize(unsafe.Pointer(&key[0]), C.hg_size_t(len(key)), 0, bulk); status != C.HG_SUCCESS {
			C.margo_bulk_free(bulk)
		}
	}
	if err := check("register memory", status); err != nil {
		_ = unix.Munmap(memory)
		return nil, err
	}
	b := &buffer{memory, f, bulk, key}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.buffers[b] = struct{}{}
	return b, nil
}

func (b *buffer) Key() []byte { return b.key }

// Retire frees the pages and keeps the addresses, even after Close: over
// shared memory, a late transfer writes to them whether registered or not.
func (b *buffer) Retire() {
	b.fabric.mu.Lock()
	delete(b.fabric.buffers, b)
	b.fabric.mu.Unlock()
	C.margo_bulk_free(b.bulk)
	_ = unix.Madvise(b.HostMemory, unix.MADV_DONTNEED)
}

func (f *fabric) transfer(ctx context.Context, way C.hg_bulk_op_t, peer C.hg_addr_t, key []byte, local *buffer, n int) error {
	if len(key) == 0 {
		return errors.New("the peer named no buffer")
	}
	e, err := f.perform(ctx, "transfer a piece", func(id C.uint64_t) C.hg_return_t {
		f.transferring <- struct{}{}
		defer func() { <-f.transferring }()
		return C.instance_transfer(f.instance, id, way, peer, unsafe.Pointer(&key[0]), C.size_t(len(key)), local.bulk, C.size_t(n))
	})
	C.free(unsafe.Pointer(e))
	return err
}

func (f *fabric) Get(ctx context.Context, addr string, key []byte, into rma.Buffer, n int) error {
	peer, err := f.peers.Acquire(addr)
	if err != nil {
		return err
	}
	defer f.peers.Release(peer, false)
	return f.transfer(ctx, C.HG_BULK_PULL, peer.Endpoint, key, into.(*buffer), n)
}
