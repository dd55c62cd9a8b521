//go:build margo

package margo

/*
#cgo pkg-config: margo
#include "instance.h"
#include "log.h"
*/
import "C"

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
	"unsafe"

	"dyad/dtl"
	"dyad/dtl/internal/rma"

	"golang.org/x/sys/unix"
)

// Backend returns the back end of the mode "margo".
func Backend() dtl.Backend {
	return dtl.Backend{
		Name: "margo",
		Open: openTransport,
		Describe: func() (string, []string) {
			var major, minor, patch C.uint
			C.HG_Version_get(&major, &minor, &patch)
			return fmt.Sprintf("%d.%d.%d with Mercury %d.%d.%d", C.MARGO_VERSION_MAJOR, C.MARGO_VERSION_MINOR, C.MARGO_VERSION_PATCH,
				major, minor, patch), protocols()
		},
	}
}

// fabric is one Margo instance.
type fabric struct {
	config    dtl.Config
	receive   func(rma.Inbound)
	instance  *C.instance
	margo     C.margo_instance_id
	unlock    func() // gives back the locked memory
	addr      string
	maxAnswer int
	peers     rma.Peers[C.hg_addr_t]

	// shared says that the protocol is na+sm. Only then are the sets kept: the
	// peers that have called or been called, and those that owe an answer.
	shared          bool
	met, unanswered endpoints
	callerText      []C.char // scratch space of noteCaller

	// Threads take turns in Mercury's queues by spinning, so with more of them
	// than cores each turn costs a time slice. They wait here instead. Over
	// shared memory a transfer is a copy, and several may run.
	sending      sync.Mutex
	transferring chan struct{}

	eventfd  int
	wakeup   *rma.Wakeup
	dispatch sync.WaitGroup
	closing  chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *C.event
	callees map[uint64]string // over na+sm: the address of each call that Mercury has not ended
	buffers map[*buffer]struct{}
	freed   bool // instance is gone
}

func check(doing string, status C.hg_return_t) error {
	switch status {
	case C.HG_SUCCESS:
		return nil
	case C.HG_TIMEOUT, C.HG_CANCELED: // only what is overdue is cancelled under a caller
		return rma.ErrTimeout
	}
	return fmt.Errorf("could not %s through Margo: %s", doing, C.GoString(C.HG_Error_to_string(status)))
}

const (
	// eagerAnswer is the size of Mercury's buffers for answers, where it can
	// be chosen. It sets aside 1,024 of them.
	eagerAnswer = 8000
	// framing is room for what Margo and hg_proc_payload add to a message.
	framing = 32
)

// margoConfig is in JSON, and not Mercury's own struct, because only then
// does Margo choose the job's authorization key on Slingshot.
func margoConfig(config dtl.Config) string {
	mercury := map[string]any{
		"na_no_block":          config.Spin,
		"na_max_expected_size": eagerAnswer,
		"request_post_init":    32,
		"request_post_incr":    32,
		"log_level":            "error",
	}
	if level := os.Getenv("HG_LOG_LEVEL"); level != "" {
		mercury["log_level"] = level
	}
	if config.Device == "" && strings.Contains(config.Host, ":") {
		mercury["na_addr_format"] = "ipv6"
	}
	text, _ := json.Marshal(map[string]any{
		"use_progress_thread":    true,
		"rpc_thread_count":       -1, // handlers run on the progress thread
		"progress_spindown_msec": 0,
		"handle_cache_size":      0,
		"mercury":                mercury,
	})
	return string(text)
}

func open(config dtl.Config, receive func(rma.Inbound)) (*fabric, error) {
	setDefaults()
	address, err := listenAddress(config)
	if err != nil {
		return nil, err
	}
	f := &fabric{config: config, receive: receive, waiting: map[uint64]chan *C.event{}, callees: map[uint64]string{}, buffers: map[*buffer]struct{}{}}
	// Not GOMAXPROCS, which the service sets above the number of cores.
	f.transferring, f.closing = make(chan struct{}, max(1, runtime.NumCPU()/2)), make(chan struct{})
	f.peers.Dial, f.peers.HangUp = f.dial, f.hangUp
	if f.unlock, err = reserveMemory(address); err != nil {
		return nil, err
	}
	if err := f.start(address); err != nil {
		f.unlock()
		return nil, err
	}
	f.margo = C.instance_margo(f.instance)
	f.maxAnswer = min(int(C.HG_Class_get_output_eager_size(C.margo_get_class(f.margo)))-framing, rma.MaxMessage)
	if f.addr, err = f.ownAddress(); err == nil {
		f.shared, f.callerText = strings.HasPrefix(f.addr, sharedPrefix), make([]C.char, 128)
		f.wakeup, err = rma.NewWakeup(f.eventfd)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	f.dispatch.Go(func() { f.wakeup.Run(f.drain) })
	f.dispatch.Go(f.cancelOverdue)
	return f, nil
}

// starting keeps one start from changing the variables that another reads.
var starting sync.Mutex

func (f *fabric) start(address string) (err error) {
	if f.eventfd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return fmt.Errorf("making an event descriptor for Margo: %w", err)
	}
	cAddress, cConfig, reason := C.CString(address), C.CString(margoConfig(f.config)), (*C.char)(C.calloc(C.REASON_MAX, 1))
	defer C.free(unsafe.Pointer(cAddress))
	defer C.free(unsafe.Pointer(cConfig))
	defer C.free(unsafe.Pointer(reason))
	starting.Lock()
	defer starting.Unlock()
	defer restoreSlingshot()
	f.instance = C.instance_open(cAddress, cConfig, C.int(f.eventfd), rma.MaxMessage, C.double(f.config.Patience().Seconds()*1000), reason)
	if f.instance == nil {
		unix.Close(f.eventfd)
		return fmt.Errorf("cannot open %q with Margo (%s); it has %s", address, C.GoString(reason), strings.Join(protocols(), ", "))
	}
	return nil
}

// cancelOverdue frees what answers to frozen peers, and calls that nobody waits
// for any more, would hold for good.
func (f *fabric) cancelOverdue() {
	ticks := time.NewTicker(f.config.Patience() / 2)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
			C.instance_cancel_overdue(f.instance)
		case <-f.closing:
			return
		}
	}
}

func (f *fabric) ownAddress() (string, error) {
	var self C.hg_addr_t
	if err := check("find its address", C.margo_addr_self(f.margo, &self)); err != nil {
		return "", err
	}
	defer C.margo_addr_free(f.margo, self)
	var size C.hg_size_t
	if err := check("measure its address", C.margo_addr_to_string(f.margo, nil, &size, self)); err != nil {
		return "", err
	}
	text := make([]C.char, size+1)
	err := check("print its address", C.margo_addr_to_string(f.margo, &text[0], &size, self))
	return C.GoString(&text[0]), err
}

func (f *fabric) Addr() string { return f.addr }

// MaxAnswer keeps answers off Mercury's overflow path, whose acknowledgements
// can be taken for answers when two nodes call each other.
func (f *fabric) MaxAnswer() int { return f.maxAnswer }

func (f *fabric) Held() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.freed {
		return 0
	}
	return int(C.instance_underway(f.instance))
}

func (f *fabric) Close() error {
	C.instance_stop(f.instance)
	close(f.closing)
	if f.wakeup != nil {
		f.wakeup.Close()
	}
	f.dispatch.Wait()
	f.drain()
	unix.Close(f.eventfd)
	if !f.idleWithin(50 * time.Millisecond) { // the last answers are going out
		for _, addr := range f.callees {
			f.unanswered.add(addr)
		}
		C.instance_cancel(f.instance, 0)
	}
	// Freeing is unsafe in two cases. libfabric cannot cancel what it has begun to
	// send to a frozen peer. And over na+sm, a peer that still owes us an answer
	// would give our queue to its next caller, whom the late answer then stalls.
	if !f.idleWithin(2*time.Second) || f.shared && f.unanswered.anyLiving() {
		f.config.Log.Info().Msg("stopping Margo without freeing it, because a peer has not answered")
		C.instance_abandon(f.instance)
		if f.shared {
			removeEndpoint(strings.TrimPrefix(f.addr, sharedPrefix))
		}
		return nil
	}
	f.peers.Close()
	for b := range f.buffers {
		C.margo_bulk_free(b.bulk)
	}
	f.mu.Lock()
	f.freed = true
	f.mu.Unlock()
	C.instance_close(f.instance)
	f.unlock()
	for b := range f.buffers {
		_ = unix.Munmap(b.HostMemory)
	}
	return nil
}

func (f *fabric) idleWithin(limit time.Duration) bool {
	for deadline := time.Now().Add(limit); f.Held() > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
