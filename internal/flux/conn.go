//go:build flux

package flux

/*
#include <stdlib.h>
#include <flux/core.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrClosed means that the Conn was closed.
var ErrClosed = errors.New("the connection to Flux is closed")

// Conn is a connection to a broker. It is safe for concurrent use.
type Conn struct {
	listener func(*Message)
	poller   *os.File
	done     chan struct{}

	mu     sync.Mutex
	handle *C.flux_t
	// backlog holds what the socket had no room for. The first may be partly sent.
	backlog []*C.flux_msg_t
	calls   map[uint32]*Call
	lastTag uint32
	err     error
}

// Open connects to the broker at uri, or at FLUX_URI if uri is empty.
//
// The listener, if any, gets events and the instance owner's requests, in the
// order of their arrival among the responses. It must not wait for anything.
func Open(uri string, listener func(*Message)) (*Conn, error) {
	handle, err := openHandle(uri)
	if err != nil {
		return nil, err
	}
	poller, err := watch(handle)
	if err != nil {
		C.flux_close(handle)
		return nil, fmt.Errorf("poll the connection to Flux: %w", err)
	}
	if listener == nil {
		listener = (*Message).Free
	}
	c := &Conn{listener: listener, poller: poller, done: make(chan struct{}), handle: handle, calls: map[uint32]*Call{}}
	go c.run()
	return c, nil
}

func openHandle(uri string) (*C.flux_t, error) {
	var text *C.char
	if uri != "" {
		text = C.CString(uri)
		defer C.free(unsafe.Pointer(text))
	}
	var problem C.flux_error_t
	handle := C.flux_open_ex(text, 0, &problem)
	if handle == nil {
		return nil, fmt.Errorf("connect to Flux: %s", C.GoString(&problem.text[0]))
	}
	return handle, nil
}

// watch gives Go's poller a duplicate of the handle's descriptor.
func watch(handle *C.flux_t) (*os.File, error) {
	original, err := C.flux_pollfd(handle)
	if original < 0 {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(original), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "flux"), nil
}

// Done is closed once the connection has ended and the listener is idle.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close fails the calls in flight and waits for the listener. Closing twice is harmless.
func (c *Conn) Close() {
	c.mu.Lock()
	if c.err == nil {
		c.err = ErrClosed
	}
	c.mu.Unlock()
	c.poller.Close()
	<-c.done
}

// Respond answers a request with a payload, or with an errno if that is not zero.
func (c *Conn) Respond(request *Message, errno syscall.Errno, payload []byte) error {
	if C.flux_msg_is_noresponse(request.msg) {
		return nil
	}
	msg, err := newResponse(request, errno, payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.send(msg)
}

// send takes over msg. The caller holds mu.
func (c *Conn) send(msg *C.flux_msg_t) error {
	if c.err != nil {
		C.flux_msg_destroy(msg)
		return c.err
	}
	c.backlog = append(c.backlog, msg)
	if len(c.backlog) == 1 {
		c.flush()
	}
	return c.err
}

// flush sends as much of the backlog as fits. The caller holds mu.
func (c *Conn) flush() {
	sent := 0
	for _, msg := range c.backlog {
		if status, err := C.flux_send(c.handle, msg, C.FLUX_O_NONBLOCK); status < 0 {
			if !errors.Is(err, unix.EAGAIN) {
				c.lose(err)
			}
			break
		}
		C.flux_msg_destroy(msg)
		sent++
	}
	c.backlog = append(c.backlog[:0], c.backlog[sent:]...)
}

// lose records that the broker is gone. The caller holds mu.
func (c *Conn) lose(cause error) {
	if c.err == nil {
		// The errno is not wrapped: callers take an errno for a Flux service's answer.
		c.err = errors.New("lost the connection to the Flux broker: " + cause.Error())
	}
}
