// Package rma makes a dtl.Transport out of a library that has remote calls and
// remote memory access.
//
// The consumer drives. Its first call carries the request, and a small reply
// comes back in the answer. A larger one becomes a stream, which the consumer
// asks for in pieces, several at a time, so that the owner's reads, the
// transfers and the consumer's writes overlap. To push a piece, the consumer
// names one of its buffers, and the owner writes there and then answers. To
// pull one, it borrows a buffer of the owner's, reads it, and gives it back;
// the bytes count only once the owner confirms that the loan had not lapsed.
// Buffers come from two bounded pools, one for each role. When stalled callers
// or frozen peers hold them all, the others go on with small inline reads.
package rma

import (
	"context"
	"errors"
	"io"
	"time"

	"dyad/dtl"
)

// ErrTimeout means that a peer stopped answering.
var ErrTimeout = errors.New("the peer made no progress")

// Fabric is one instance of a library. Each method that waits for a peer
// returns once ctx ends or Config.Timeout has passed, and keeps no slice.
type Fabric interface {
	Addr() string
	// MaxAnswer is the longest answer that it sends well, at most MaxMessage.
	MaxAnswer() int
	// Call sends message to peer and passes its answer to use.
	Call(ctx context.Context, peer string, message []byte, use func(answer []byte) error) error
	// Get copies n bytes from the peer's buffer with that key. After an
	// error they may yet arrive.
	Get(ctx context.Context, peer string, key []byte, into Buffer, n int) error
	// Register makes a Buffer that lasts until Retire or Close.
	Register(size int) (Buffer, error)
	// Forget closes the endpoint to peer, once nothing uses it.
	Forget(peer string)
	// Held counts the calls and transfers under way.
	Held() int
	// Close is called once, when no other method runs and every Inbound is
	// answered, apart from those that it causes to be dropped.
	Close() error
}

// Inbound is a call from a peer. It ends with either Answer or Drop.
type Inbound interface {
	Message() []byte
	// Put copies n bytes to the caller's buffer with that key, and returns
	// nil once they are there. After an error they may yet arrive.
	Put(ctx context.Context, key []byte, from Buffer, n int) error
	Answer(ctx context.Context, answer []byte)
	Drop()
}

// Mapper is an Inbound whose caller may share memory with this process.
type Mapper interface {
	// WithMapped passes fill the first n bytes of the caller's buffer with that
	// key. It reports false, without calling fill, if they cannot be mapped.
	WithMapped(key []byte, n int, fill func(HostMemory)) bool
}

// Buffer is registered memory. Its bytes are reached only through Load and
// Store, so it need not be the host's.
type Buffer interface {
	// Key is what a peer needs to reach the buffer.
	Key() []byte
	// Load fills the buffer with n bytes of reply from position at.
	Load(reply *dtl.Reply, at int64, n int) error
	// Store writes the first n bytes to dst.
	Store(dst io.Writer, n int) error
	// Retire gives up a buffer that a peer may still write. Its addresses
	// must never hold anything else.
	Retire()
}

// HostMemory gives a Buffer in ordinary memory its Load and Store.
type HostMemory []byte

// Load implements Buffer.
func (m HostMemory) Load(reply *dtl.Reply, at int64, n int) error { return reply.Fill(m[:n], at) }

// Store implements Buffer.
func (m HostMemory) Store(dst io.Writer, n int) error { return write(dst, m[:n]) }

func write(dst io.Writer, p []byte) error {
	if len(p) == 0 {
		return nil
	}
	n, err := dst.Write(p)
	if err == nil && n < len(p) {
		return io.ErrShortWrite
	}
	return err
}

// Await receives from done, unless ctx ends or the timeout passes first.
func Await[T any](ctx context.Context, timeout time.Duration, done <-chan T) (result T, err error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case result = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	case <-timer.C:
		err = ErrTimeout
	}
	return result, err
}
