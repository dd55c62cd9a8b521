//go:build ucx

package ucx

/*
#cgo pkg-config: ucx
#include "worker.h"
*/
import "C"

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"dyad/dtl"
	"dyad/dtl/internal/rma"
)

// Backend returns the back end of the mode "ucx".
func Backend() dtl.Backend {
	return dtl.Backend{
		Name: "ucx",
		Open: openTransport,
		Describe: func() (string, []string) {
			return C.GoString(C.ucp_get_version_string()), names(findDevices())
		},
	}
}

// fabric is one UCX context with one worker.
type fabric struct {
	config  dtl.Config
	receive func(rma.Inbound)
	unlock  func() // gives back the locked memory
	rdma    bool   // it has such a device
	self    address
	addr    string
	sender  []byte           // addr, for frames
	links   rma.Peers[*link] // its lock comes before mu

	// addresses is len(dials), for readers without the lock.
	addresses atomic.Int64

	wakeup   *rma.Wakeup // nil when spinning
	stopping context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	// mu is held for every call into UCX.
	mu         sync.Mutex
	context    C.ucp_context_h
	worker     *C.worker
	head       []byte // of the message being sent
	lastID     uint64
	dials      map[uint64]uint64 // by the hash of the peer's address
	refusals   refusals
	operations map[uint64]*operation
	handshakes map[uint64]*handshake // that have not ended, by the id of their flush
	byEndpoint map[C.ucp_ep_h]*link
	buffers    map[uint64]*buffer // by the number that starts the key
	retired    []*buffer
	keys       []*remoteKey // least recently used first
}

func check(doing string, status C.ucs_status_t) error {
	if status == C.UCS_OK {
		return nil
	}
	return fmt.Errorf("UCX could not %s: %s", doing, C.GoString(C.ucs_status_string(status)))
}

func open(config dtl.Config, receive func(rma.Inbound)) (*fabric, error) {
	devices := findDevices()
	networks, err := networkDevices(config, devices)
	if err != nil {
		return nil, err
	}
	networks, unlock, err := reserveMemory(config, networks)
	if err != nil {
		return nil, err
	}
	ucp, err := newContext(config, networks, devices)
	if err != nil {
		unlock()
		return nil, err
	}
	f := &fabric{
		config: config, receive: receive, context: ucp, unlock: unlock,
		worker:     (*C.worker)(C.malloc(C.sizeof_worker)),
		lastID:     rand.Uint64() >> 1,
		rdma:       slices.ContainsFunc(networks, device.rdma),
		dials:      map[uint64]uint64{},
		operations: map[uint64]*operation{},
		handshakes: map[uint64]*handshake{},
		byEndpoint: map[C.ucp_ep_h]*link{},
		buffers:    map[uint64]*buffer{},
	}
	f.stopping, f.stop = context.WithCancel(context.Background())
	f.links.Dial, f.links.HangUp = f.dial, f.hangUp
	if err := f.start(); err != nil {
		f.destroy()
		return nil, err
	}
	return f, nil
}

func (f *fabric) start() (err error) {
	sleeps := C.int(1)
	if f.config.Spin {
		sleeps = 0
	}
	if err := check("make a worker", C.worker_open(f.worker, f.context, maxFrame, sleeps)); err != nil {
		return err
	}
	f.self.place = thisPlace()
	if f.config.NoSharedMemory {
		f.self.place = rand.Uint64()
	}
	if f.self.everywhere, err = f.workerAddress(0); err != nil {
		return err
	}
	if f.self.network, err = f.workerAddress(C.UCP_WORKER_ADDRESS_FLAG_NET_ONLY); err != nil {
		return err
	}
	f.addr = f.self.String()
	f.sender = []byte(f.addr)
	if f.config.Spin {
		f.running.Go(f.drain)
		return nil
	}
	if f.wakeup, err = rma.NewWakeup(int(f.worker.fd)); err != nil {
		return fmt.Errorf("watching UCX's events: %w", err)
	}
	f.running.Go(func() { f.wakeup.Run(f.drain) })
	return nil
}

func (f *fabric) workerAddress(flags C.uint32_t) ([]byte, error) {
	attr := C.ucp_worker_attr_t{
		field_mask:    C.UCP_WORKER_ATTR_FIELD_ADDRESS | C.UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
		address_flags: flags,
	}
	if err := check("find its address", C.ucp_worker_query(f.worker.ucp, &attr)); err != nil {
		return nil, err
	}
	defer C.ucp_worker_release_address(f.worker.ucp, attr.address)
	return C.GoBytes(unsafe.Pointer(attr.address), C.int(attr.address_length)), nil
}

func (f *fabric) Addr() string { return f.addr }

func (f *fabric) MaxAnswer() int { return rma.MaxMessage }

func (f *fabric) Held() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.operations)
}

func (f *fabric) Close() error {
	f.stop()
	if f.wakeup != nil {
		f.wakeup.Close()
	}
	f.running.Wait()
	f.links.Close()
	f.finish()
	if len(f.handshakes) > 0 {
		f.mu.Lock()
		f.endHandshakes(func(*handshake) bool { return true })
		f.mu.Unlock()
		f.finish()
	}
	f.destroy()
	return nil
}

// finish gives UCX a second to complete what is under way.
func (f *fabric) finish() {
	for deadline := time.Now().Add(time.Second); ; time.Sleep(100 * time.Microsecond) {
		f.poll()
		if f.worker.underway == 0 || time.Now().After(deadline) {
			return
		}
	}
}

// destroy frees the buffers after the worker, which is what writes to them.
func (f *fabric) destroy() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range f.keys {
		C.ucp_rkey_destroy(key.rkey)
	}
	C.worker_close(f.worker)
	for _, b := range slices.AppendSeq(f.retired, maps.Values(f.buffers)) {
		C.ucp_mem_unmap(f.context, b.handle)
	}
	C.ucp_cleanup(f.context)
	C.free(unsafe.Pointer(f.worker))
	f.unlock()
}
