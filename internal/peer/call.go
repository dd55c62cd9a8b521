package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"dyad/dtl"
	"dyad/dtl/trust"
	"dyad/internal/wire"
)

// maxText bounds a body that is not file data.
const maxText = 4 << 20

// ErrDamaged means that bytes did not match their checksum.
var ErrDamaged = errors.New("the bytes do not match their checksum")

// Link is one rail to one run of a node's service.
type Link struct {
	Transport dtl.Transport
	Key       *trust.Key
	Addr      string
	Audience  uint64
	// Protocol is the newest version that the peer speaks. Zero means version 1.
	Protocol int
	// peer is set on the links that a Router makes, and hears of each call.
	peer *knownPeer
}

// Answer is a whole reply.
type Answer struct {
	Head
	// Text is the body, unless that went to the caller's writer.
	Text []byte
}

// SinkError is a failure of the caller's writer, and so not of the link.
type SinkError struct{ Err error }

func (e *SinkError) Error() string { return e.Err.Error() }
func (e *SinkError) Unwrap() error { return e.Err }

// receiver splits a reply into its head and its body.
type receiver struct {
	Answer
	message  []byte
	head     [headSize]byte
	headLen  int
	body     io.Writer
	limit    int64
	received int64
	peer     *knownPeer
}

var receivers = sync.Pool{New: func() any { return new(receiver) }}

func (r *receiver) Write(p []byte) (int, error) {
	size := len(p)
	r.peer.heard()
	if r.headLen < headSize {
		n := copy(r.head[r.headLen:], p)
		if r.headLen, p = r.headLen+n, p[n:]; r.headLen < headSize {
			return size, nil
		}
		var err error
		if r.Head, err = parseHead(r.head[:]); err != nil {
			return 0, err
		}
		if r.Status != OK || r.body == nil {
			r.body, r.limit = nil, maxText
		}
	}
	if r.received += int64(len(p)); r.Length > r.limit || r.received > r.Length {
		return 0, wire.ErrMalformed
	}
	if r.body == nil {
		r.Text = append(slices.Grow(r.Text, int(r.Length)-len(r.Text)), p...)
	} else if len(p) > 0 {
		if _, err := r.body.Write(p); err != nil {
			return 0, &SinkError{err}
		}
	}
	return size, nil
}

// Call sends a request. If the answer is OK and body is not nil, up to
// req.Length bytes go there.
func (l Link) Call(ctx context.Context, req *Request, body io.Writer) (Answer, error) {
	r := receivers.Get().(*receiver)
	defer receivers.Put(r)
	*r = receiver{message: req.appendFor(l.Protocol, r.message[:0]), body: body, limit: req.Length, peer: l.peer}
	l.peer.callBegins()
	err := l.Key.Fetch(ctx, l.Transport, l.Addr, l.Audience, r.message, r)
	l.peer.callEnds(r.headLen > 0)
	if err == nil && (r.headLen < headSize || r.received != r.Length) {
		err = wire.ErrMalformed
	}
	r.body, r.peer = nil, nil
	return r.Answer, err
}

// Err turns an answer that says Failed into an error.
func (a Answer) Err() error {
	if a.Status == Failed {
		return errors.New(string(a.Text))
	}
	return nil
}

type sliceWriter struct{ rest []byte }

func (w *sliceWriter) Write(p []byte) (int, error) {
	w.rest = w.rest[copy(w.rest, p):]
	return len(p), nil
}

// Fill is Call with p for the body, which the caller checks.
func (l Link) Fill(ctx context.Context, req *Request, p []byte) (Answer, error) {
	return l.Call(ctx, req, &sliceWriter{p})
}

// Read fills p, of up to MaxRange bytes, by a Range or Ping, and verifies it.
// The status says whether p was filled.
func (l Link) Read(ctx context.Context, req Request, p []byte) (Status, error) {
	req.Length = int64(len(p))
	answer, err := l.Fill(ctx, &req, p)
	if err != nil || answer.Status != OK {
		return answer.Status, errors.Join(err, answer.Err())
	}
	if answer.Length != req.Length || xxh3.Hash(p) != answer.Sum {
		return 0, ErrDamaged
	}
	return OK, nil
}

// Summed sends a request whose reply has a checksum, and returns the verified body.
// An answer other than OK is a Refusal.
func (l Link) Summed(ctx context.Context, req *Request) ([]byte, error) {
	answer, err := l.Call(ctx, req, nil)
	switch {
	case err != nil:
		return nil, err
	case answer.Status != OK:
		return nil, Refusal{answer}
	case xxh3.Hash(answer.Text) != answer.Sum:
		return nil, ErrDamaged
	}
	return answer.Text, nil
}

// Direct returns a Link, over a Transport of the caller's own in the given
// mode, to the node that the payload of a ROUTE reply describes.
func Direct(route []byte, mode string, transport dtl.Transport) (Link, error) {
	const secretSize = 32
	if len(route) < secretSize {
		return Link{}, wire.ErrMalformed
	}
	card, err := ParseCard(route[secretSize:])
	if err != nil {
		return Link{}, err
	}
	offer, ok := card.find(mode)
	if !ok {
		return Link{}, fmt.Errorf("node %s runs %s, not %s", card.Node, card.modeNames(), mode)
	}
	secret := append([]byte(nil), route[:secretSize]...)
	return Link{Transport: transport, Key: trust.NewKey(secret), Addr: offer.Rails[0], Audience: card.Run, Protocol: card.Newest}, nil
}
