//go:build ucx

package ucx

// #include "worker.h"
import "C"

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"dyad/dtl/internal/rma"

	"golang.org/x/sys/unix"
)

const (
	// maxKeys bounds the peers' buffers that stay unpacked. In shared memory
	// each of them is mapped into this process.
	maxKeys = 24
	// maxRetired bounds the retired buffers that stay registered.
	maxRetired = 32
	// keyHeader is a random number and an address, which precede UCX's key.
	keyHeader = 16

	get, put C.int = 0, 1
)

// buffer is memory that UCX allocates, so that peers on this machine can map it.
type buffer struct {
	rma.HostMemory
	fabric *fabric
	handle C.ucp_mem_h
	key    []byte
}

func (f *fabric) Register(size int) (rma.Buffer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	params := C.ucp_mem_map_params_t{
		field_mask: C.UCP_MEM_MAP_PARAM_FIELD_LENGTH | C.UCP_MEM_MAP_PARAM_FIELD_FLAGS,
		length:     C.size_t(size), flags: C.UCP_MEM_MAP_ALLOCATE,
	}
	var handle C.ucp_mem_h
	if err := check("register memory", C.ucp_mem_map(f.context, &params, &handle)); err != nil {
		return nil, err
	}
	attr := C.ucp_mem_attr_t{field_mask: C.UCP_MEM_ATTR_FIELD_ADDRESS}
	var packed unsafe.Pointer
	var length C.size_t
	status := C.ucp_mem_query(handle, &attr)
	if status == C.UCS_OK {
		status = C.ucp_rkey_pack(f.context, handle, &packed, &length)
	}
	if err := check("make a key for memory", status); err != nil {
		C.ucp_mem_unmap(f.context, handle)
		return nil, err
	}
	defer C.ucp_rkey_buffer_release(packed)
	key := make([]byte, 8)
	_, _ = rand.Read(key)
	key = binary.LittleEndian.AppendUint64(key, uint64(uintptr(attr.address)))
	b := &buffer{unsafe.Slice((*byte)(attr.address), size), f, handle, append(key, unsafe.Slice((*byte)(packed), length)...)}
	f.buffers[binary.LittleEndian.Uint64(key)] = b
	return b, nil
}

func (b *buffer) Key() []byte { return b.key }

// Retire frees the pages but not the addresses: where UCX imitates RMA it writes
// wherever a late put says, registered or not. Only much later does the registration
// go, and then plain memory takes its place.
func (b *buffer) Retire() {
	f := b.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.buffers, binary.LittleEndian.Uint64(b.key))
	if unix.Madvise(b.HostMemory, unix.MADV_REMOVE) != nil {
		_ = unix.Madvise(b.HostMemory, unix.MADV_DONTNEED)
	}
	if f.retired = append(f.retired, b); len(f.retired) <= maxRetired {
		return
	}
	oldest := f.retired[0]
	f.retired = f.retired[1:]
	C.ucp_mem_unmap(f.context, oldest.handle)
	_, _ = unix.MmapPtr(-1, 0, unsafe.Pointer(&oldest.HostMemory[0]), uintptr(len(oldest.HostMemory)), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE|unix.MAP_FIXED_NOREPLACE)
}

// remoteKey is a peer's buffer, unpacked.
type remoteKey struct {
	link   *link
	packed string
	rkey   C.ucp_rkey_h
	users  int
}

// useKey sets op.key until releaseKey.
func (f *fabric) useKey(op *operation, packed []byte) C.ucs_status_t {
	if i := slices.IndexFunc(f.keys, func(k *remoteKey) bool { return k.link == op.link && k.packed == string(packed) }); i >= 0 {
		op.key = f.keys[i]
		f.keys = slices.Delete(f.keys, i, i+1)
	} else {
		if op.link.sysv {
			release, err := holdSegment(packed[keyHeader:])
			if err != nil {
				return C.UCS_ERR_SHMEM_SEGMENT
			}
			defer release()
		}
		var rkey C.ucp_rkey_h
		if status := C.ucp_ep_rkey_unpack(op.link.ep, unsafe.Pointer(&packed[keyHeader]), &rkey); status != C.UCS_OK {
			return status
		}
		op.key = &remoteKey{link: op.link, packed: string(packed), rkey: rkey}
		excess := len(f.keys) + 1 - maxKeys
		f.dropKeys(func(*remoteKey) bool { excess--; return excess >= 0 })
	}
	op.key.users++
	f.keys = append(f.keys, op.key)
	return C.UCS_OK
}

func (f *fabric) releaseKey(op *operation) {
	if op.key != nil {
		op.key.users--
		op.key = nil
	}
}

// dropKeys offers unwanted each key that is not in use, the oldest first.
func (f *fabric) dropKeys(unwanted func(*remoteKey) bool) {
	f.keys = slices.DeleteFunc(f.keys, func(key *remoteKey) bool {
		if key.users > 0 || !unwanted(key) {
			return false
		}
		C.ucp_rkey_destroy(key.rkey)
		return true
	})
}

func (f *fabric) transfer(ctx context.Context, peer destination, way C.int, key []byte, local *buffer, n int) error {
	if len(key) <= keyHeader {
		return errors.New("the peer named no buffer")
	}
	p, err := f.acquire(peer)
	if err != nil {
		return err
	}
	defer f.links.Release(p, false)
	if p.Endpoint.tcp {
		return f.emulate(ctx, peer, way, key, local.HostMemory[:n])
	}
	return f.perform(ctx, peer, false, func(op *operation) C.ucs_status_t {
		if status := f.useKey(op, key); status != C.UCS_OK {
			return status
		}
		return C.worker_transfer(f.worker, op.link.ep, C.uint64_t(op.id), way, unsafe.Pointer(&local.HostMemory[0]), C.size_t(n),
			C.uint64_t(binary.LittleEndian.Uint64(key[8:])), op.key.rkey)
	}).err
}

func (f *fabric) Get(ctx context.Context, peer string, key []byte, into rma.Buffer, n int) error {
	return f.transfer(ctx, destination{addr: peer}, get, key, into.(*buffer), n)
}
