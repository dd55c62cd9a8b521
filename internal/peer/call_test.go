package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"

	"dyad/dtl"
	"dyad/dtl/trust"
)

var errCut = errors.New("the rail was cut")

// rail hands requests to a handler, and delivers replies in pieces until its budget is spent.
type rail struct {
	dtl.Transport
	handler dtl.Handler
	piece   int
	budget  atomic.Int64
}

func (r *rail) Fetch(ctx context.Context, _ string, request []byte, dst io.Writer) error {
	var reply dtl.Reply
	if err := r.handler(ctx, request, &reply); err != nil {
		return err
	}
	for piece := range slices.Chunk(reply.Head, r.piece) {
		if r.budget.Add(-int64(len(piece))) < 0 {
			return errCut
		}
		if _, err := dst.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

const unlimited = 1 << 30

func linkTo(piece, budget int, answer func(Request) []byte) Link {
	key := trust.NewKey([]byte("secret"))
	handler := key.Guard(0, zerolog.Nop(), func(_ context.Context, message []byte, reply *dtl.Reply) error {
		req, err := ParseRequest(message)
		reply.Head = append(reply.Head, answer(req)...)
		return err
	})
	r := &rail{handler: handler, piece: piece}
	r.budget.Store(int64(budget))
	return Link{Transport: r, Key: key}
}

func saying(reply []byte) func(Request) []byte { return func(Request) []byte { return reply } }

func summed(body string) []byte {
	var reply dtl.Reply
	_ = AppendSummed(&reply, int64(len(body)), func(p []byte) error { copy(p, body); return nil })
	return reply.Head
}

func TestNoChangeToARangeIsTakenForItsBytes(t *testing.T) {
	sound, p := summed("bytes"), make([]byte, 5)
	for bit := -1; bit < 8*len(sound); bit++ {
		reply := slices.Clone(sound)
		if bit >= 0 {
			reply[bit/8] ^= 1 << (bit % 8)
		}
		status, err := linkTo(3, unlimited, saying(reply)).Read(t.Context(), Request{Op: Range}, p)
		if accepted := status == OK && err == nil; accepted != (bit < 0) || accepted && string(p) != "bytes" {
			t.Errorf("bit %d gave %q, %v, %v", bit, p, status, err)
		}
	}
}

func FuzzReply(f *testing.F) {
	f.Add([]byte(version1Reply), uint8(0))
	f.Add(summed("bytes"), uint8(16))
	f.Fuzz(func(t *testing.T, reply []byte, piece uint8) {
		var body bytes.Buffer
		answer, err := linkTo(int(piece)+1, unlimited, saying(reply)).Call(t.Context(), &Request{Op: Get, Length: 8}, &body)
		if again := slices.Concat(answer.Append(nil), answer.Text, body.Bytes()); body.Len() > 8 || err == nil && !bytes.Equal(again, reply) {
			t.Errorf("came back as %q, %v", again, err)
		}
	})
}
