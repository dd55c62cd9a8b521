// Package dtl defines the data-transfer layer: a small request goes to a peer
// and a stream of bytes comes back. Requests and replies are opaque here, so
// checksums, versions, retries, striping and proof of the group's secret are
// written once, above this interface, for every back end.
package dtl

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/rs/zerolog"
)

const (
	// MaxRequest bounds a request. Both sides refuse a larger one.
	MaxRequest = 64 << 10
	// DefaultTimeout is the Timeout of a Config that names none.
	DefaultTimeout = 10 * time.Second
)

var (
	// ErrRefused means that the peer's Handler turned the request down.
	ErrRefused = errors.New("the peer refused the request")
	// ErrClosed means that this side's Transport was closed.
	ErrClosed = errors.New("the transport is closed")
	// ErrTooLarge means that a request exceeds MaxRequest.
	ErrTooLarge = errors.New("the request is too large")
	// ErrForgotten means that Forget ended the call.
	ErrForgotten = errors.New("the peer has stopped or restarted")
)

// Transport is one rail of one back end. It is safe for concurrent use.
type Transport interface {
	// Addr is what peers pass to Fetch: printable text of any length, opaque
	// to all but this back end. A restarted peer may have a new one.
	Addr() string

	// Fetch sends request to the peer's Handler and writes the reply to dst,
	// in order, in pieces of any size. It returns nil only after the whole
	// reply, and keeps neither request nor dst afterwards; dst must not keep
	// the slices it is given. It returns dst's error if a write fails, ctx's
	// soon after ctx ends, and another once the peer has made no progress for
	// Config.Timeout. A failure leaves the Transport usable, for that peer
	// too, and a slow peer or dst does not hold up other calls.
	Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error

	// Close ends the calls in flight on both sides, waits for Handlers and
	// releases everything. Closing twice is harmless.
	Close() error
}

// Forgetter is a Transport that can be told that a peer has gone, which it
// might otherwise learn only by waiting for Config.Timeout, or never.
type Forgetter interface {
	// Forget fails the calls in flight to peer with ErrForgotten, and releases
	// what the Transport keeps for that address. It does not block. A later
	// Fetch connects afresh, so forgetting a living peer does no lasting harm.
	Forget(peer string)
}

// Forget tells t that a peer has gone, if t is a Forgetter.
func Forget(t Transport, peer string) {
	if f, ok := t.(Forgetter); ok {
		f.Forget(peer)
	}
}

// Handler answers one request by filling in reply, which arrives zeroed apart
// from the capacity of Head. Calls run concurrently and may block for a few
// seconds; ctx ends when the Transport closes. A Handler must not keep request
// or reply. An error reaches the caller as ErrRefused, without its text, and
// Done is then not called.
type Handler func(ctx context.Context, request []byte, reply *Reply) error

// Direction says which side of an RMA transport moves the bytes.
type Direction string

// The directions. The zero value is the back end's faster one.
const (
	Pull Direction = "pull" // the consumer reads the owner's memory
	Push Direction = "push" // the owner writes the consumer's memory
)

// Config holds what a back end needs to open one rail. A back end ignores
// the fields that mean nothing to it.
type Config struct {
	// Handler answers peers. With none, the Transport only fetches.
	Handler Handler
	// Protocol is what follows the colon in a mode such as "margo:ofi+tcp".
	Protocol string
	// Device pins this rail to a network interface or RDMA device.
	Device string
	// Host is the local IP address to listen on and announce where the back
	// end uses IP and no Device is named. Empty means loopback only.
	Host string
	// FastOnly limits a back end that can choose to RDMA and shared memory.
	FastOnly bool
	// NoSharedMemory makes a back end that can choose reach even the peers on
	// this machine through a network device.
	NoSharedMemory bool
	Direction      Direction
	// InFlight bounds the bytes that a back end with buffers of its own has under
	// way in each role. Zero suits the machine's fastest link.
	InFlight int64
	// Spin polls for progress instead of sleeping.
	Spin bool
	// Timeout is how long a peer may make no progress.
	Timeout time.Duration
	// Moved, if set, is called after a Transport has had to change its Addr
	// to recover from a fault. Peers cannot reach it until they learn that.
	Moved func()
	// Lost, if set, may be called when a connection to a peer has broken, as a
	// hint that its address may be out of date. It must not block.
	Lost func(peer string)
	Log  zerolog.Logger
}

// Patience returns Timeout or its default.
func (c Config) Patience() time.Duration {
	if c.Timeout > 0 {
		return c.Timeout
	}
	return DefaultTimeout
}

// Backend describes a kind of Transport that is built in.
type Backend struct {
	// Name is the mode, in lower case and without a protocol.
	Name string
	// Open starts a rail. An error names what was asked for and what is there.
	Open func(Config) (Transport, error)
	// Describe reports the library's version and the devices or providers
	// that it finds on this machine.
	Describe func() (version string, devices []string)
}
