//go:build flux

package flux

/*
#cgo pkg-config: flux-core
#cgo noescape dyad_request
#cgo nocallback dyad_request
#cgo noescape dyad_response
#cgo nocallback dyad_response
#include <errno.h>
#include <flux/core.h>

static flux_msg_t *finish(flux_msg_t *msg, int failed) {
	if (!failed) return msg;
	int cause = errno;
	flux_msg_destroy(msg);
	errno = cause;
	return NULL;
}

static flux_msg_t *dyad_request(uint32_t rank, const char *topic, uint32_t tag, const void *data, size_t size) {
	flux_msg_t *msg = flux_request_encode_raw(topic, data, size);
	return finish(msg, !msg || flux_msg_set_nodeid(msg, rank) < 0 ||
		(tag ? flux_msg_set_matchtag(msg, tag) : flux_msg_set_noresponse(msg)) < 0);
}

static flux_msg_t *dyad_response(const flux_msg_t *request, int errnum, const void *data, size_t size) {
	flux_msg_t *msg = flux_response_derive(request, errnum);
	return finish(msg, !msg || (size && flux_msg_set_payload(msg, data, size) < 0));
}
*/
import "C"

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"unsafe"
)

// Message is a request, response or event that has arrived. Whoever receives
// one must Free it.
type Message struct {
	// Topic is empty in a response.
	Topic string
	// Payload is libflux's memory, valid until Free.
	Payload []byte

	msg   *C.flux_msg_t
	errno syscall.Errno
}

// Free releases the message. It may be called on nil.
func (m *Message) Free() {
	if m != nil {
		C.flux_msg_destroy(m.msg)
		m.msg, m.Payload = nil, nil
	}
}

// Decode reads a JSON payload.
func (m *Message) Decode(into any) error {
	return json.Unmarshal(bytes.TrimSuffix(m.Payload, []byte{0}), into)
}

// Sender identifies the connection that a request came from.
func (m *Message) Sender() string { return C.GoString(C.flux_msg_route_first(m.msg)) }

// failure turns a response's code and text into an error that wraps the errno.
func (m *Message) failure() error {
	if m.errno == 0 {
		return nil
	}
	if text := bytes.TrimSuffix(m.Payload, []byte{0}); len(text) > 0 && !strings.EqualFold(string(text), m.errno.Error()) {
		return fmt.Errorf("%s: %w", text, m.errno)
	}
	return m.errno
}

// newRequest asks for no response if tag is zero.
func newRequest(rank Rank, topic string, tag uint32, payload []byte) (*C.flux_msg_t, error) {
	text := append([]byte(topic), 0)
	msg, err := C.dyad_request(C.uint32_t(rank), (*C.char)(address(text)), C.uint32_t(tag), address(payload), C.size_t(len(payload)))
	if msg == nil {
		return nil, fmt.Errorf("encode a Flux request: %w", err)
	}
	return msg, nil
}

func newResponse(request *Message, errno syscall.Errno, payload []byte) (*C.flux_msg_t, error) {
	msg, err := C.dyad_response(request.msg, C.int(errno), address(payload), C.size_t(len(payload)))
	if msg == nil {
		return nil, fmt.Errorf("encode a Flux response: %w", err)
	}
	return msg, nil
}

func address(data []byte) unsafe.Pointer {
	if len(data) == 0 {
		return nil
	}
	return unsafe.Pointer(&data[0])
}
