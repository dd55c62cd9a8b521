// Package trust makes both ends of a call, on any transport, prove that they
// know the group's secret without sending it.
//
// A request is a protocol version, a nonce, the message, and the first half
// of an HMAC-SHA256 of those and of the audience: a random number that names
// one run of the peer, so that a request cannot be passed on to another. The
// reply starts with the second half.
package trust

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"math/rand/v2"
	"sync"

	"github.com/rs/zerolog"

	"dyad/dtl"
)

const (
	// Version is that of the proof, whatever the version of the message inside.
	Version    = 1
	prefixSize = 1 + 8
	proofSize  = sha256.Size / 2
)

// ErrImpostor means that what answered does not know the secret.
var ErrImpostor = errors.New("the peer did not prove that it knows the group's secret")

// Key signs and checks calls. It is safe for concurrent use.
type Key struct{ calls sync.Pool }

// call is the scratch space of one call, and the writer that checks its reply.
type call struct {
	mac      hash.Hash
	audience [8]byte
	digest   [sha256.Size]byte
	request  []byte
	proof    [proofSize]byte
	proven   int
	dst      io.Writer
}

// NewKey returns the Key for a secret.
func NewKey(secret []byte) *Key {
	return &Key{sync.Pool{New: func() any { return &call{mac: hmac.New(sha256.New, secret)} }}}
}

func (c *call) sign(audience uint64, signed []byte) {
	binary.LittleEndian.PutUint64(c.audience[:], audience)
	c.mac.Reset()
	c.mac.Write(c.audience[:])
	c.mac.Write(signed)
	c.mac.Sum(c.digest[:0])
}

// Fetch is Transport.Fetch with proof in both directions.
func (k *Key) Fetch(ctx context.Context, t dtl.Transport, peer string, audience uint64, message []byte, dst io.Writer) error {
	c := k.calls.Get().(*call)
	defer k.calls.Put(c)
	c.request = append(binary.LittleEndian.AppendUint64(append(c.request[:0], Version), rand.Uint64()), message...)
	c.sign(audience, c.request)
	c.request = append(c.request, c.digest[:proofSize]...)
	c.proven, c.dst = 0, dst
	err := t.Fetch(ctx, peer, c.request, c)
	c.dst = nil
	if err == nil && c.proven < proofSize {
		return ErrImpostor
	}
	return err
}

func (c *call) Write(p []byte) (int, error) {
	n := copy(c.proof[c.proven:], p)
	c.proven += n
	if n > 0 && c.proven == proofSize && !hmac.Equal(c.proof[:], c.digest[proofSize:]) {
		return 0, ErrImpostor
	}
	if n == len(p) {
		return n, nil
	}
	written, err := c.dst.Write(p[n:])
	return n + written, err
}

// Guard lets only proven requests reach next, which must append to the
// reply's Head. It logs each refusal, up to a few a second.
func (k *Key) Guard(audience uint64, log zerolog.Logger, next dtl.Handler) dtl.Handler {
	log = log.Sample(new(sampler))
	return func(ctx context.Context, request []byte, reply *dtl.Reply) error {
		message, err := k.open(audience, request, reply)
		if err == nil {
			err = next(ctx, message, reply)
		}
		if err != nil {
			log.Warn().Err(err).Msg("refused a request")
		}
		return err
	}
}

func (k *Key) open(audience uint64, request []byte, reply *dtl.Reply) ([]byte, error) {
	if len(request) < prefixSize+proofSize {
		return nil, errors.New("it is too short")
	}
	if request[0] != Version {
		return nil, fmt.Errorf("the caller speaks protocol version %d, this node %d", request[0], Version)
	}
	c := k.calls.Get().(*call)
	defer k.calls.Put(c)
	end := len(request) - proofSize
	c.sign(audience, request[:end])
	if !hmac.Equal(request[end:], c.digest[:proofSize]) {
		return nil, errors.New("the caller lacks the group's secret, or meant an earlier run of this service")
	}
	reply.Head = append(reply.Head, c.digest[proofSize:]...)
	return request[prefixSize:end], nil
}
