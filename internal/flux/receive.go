//go:build flux

package flux

/*
#include <flux/core.h>

typedef struct {
	flux_msg_t *msg;
	int type, errnum;
	uint32_t tag, roles;
	const char *topic;
	const void *data;
#if FLUX_CORE_VERSION_MAJOR == 0 && FLUX_CORE_VERSION_MINOR < 70
	int size;
#else
	size_t size;
#endif
} arrival;

static arrival dyad_receive(flux_t *handle) {
	arrival in = {.msg = flux_recv(handle, FLUX_MATCH_ANY, FLUX_O_NONBLOCK)};
	if (!in.msg) return in;
	// Each of these leaves its field zero where the message has none.
	flux_msg_get_type(in.msg, &in.type);
	flux_msg_get_rolemask(in.msg, &in.roles);
	flux_msg_get_topic(in.msg, &in.topic);
	flux_msg_get_payload(in.msg, &in.data, &in.size);
	if (in.type == FLUX_MSGTYPE_RESPONSE) {
		flux_msg_get_matchtag(in.msg, &in.tag);
		flux_msg_get_errnum(in.msg, &in.errnum);
	}
	return in;
}
*/
import "C"

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// run hands out what arrives until the connection ends, then releases it.
func (c *Conn) run() {
	defer close(c.done)
	raw, err := c.poller.SyscallConn()
	if err == nil {
		err = raw.Read(func(uintptr) bool {
			for more := c.poll(); more; {
				more = c.receive()
			}
			return c.Err() != nil
		})
	}
	c.poller.Close()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.lose(err)
	for _, call := range c.calls {
		close(call.answer)
	}
	for _, msg := range c.backlog {
		C.flux_msg_destroy(msg)
	}
	C.flux_close(c.handle)
	c.handle, c.calls, c.backlog = nil, nil, nil
}

// poll rearms the descriptor, which signals only changes, and reports whether
// there is anything to receive.
func (c *Conn) poll() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	events, err := C.flux_pollevents(c.handle)
	if events < 0 {
		c.lose(err)
		return false
	}
	c.flush()
	return events&(C.FLUX_POLLIN|C.FLUX_POLLERR) != 0
}

// receive hands out one message, and reports whether there was one.
func (c *Conn) receive() bool {
	c.mu.Lock()
	c.flush() // or a stream of arrivals would starve the backlog
	in, err := C.dyad_receive(c.handle)
	if in.msg == nil {
		if !errors.Is(err, unix.EAGAIN) {
			c.lose(err)
		}
		c.mu.Unlock()
		return false
	}
	message := &Message{msg: in.msg, errno: syscall.Errno(in.errnum), Payload: unsafe.Slice((*byte)(in.data), in.size)}
	if in._type == C.FLUX_MSGTYPE_RESPONSE {
		c.answer(uint32(in.tag), message)
		c.mu.Unlock()
		return true
	}
	c.mu.Unlock()

	// The broker leaves it to each service to check who is speaking.
	if in.roles&C.FLUX_ROLE_OWNER == 0 {
		if in._type == C.FLUX_MSGTYPE_REQUEST {
			_ = c.Respond(message, unix.EPERM, nil)
		}
		message.Free()
		return true
	}
	message.Topic = C.GoString(in.topic)
	c.listener(message)
	return true
}
