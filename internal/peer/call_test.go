package peer

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"dyad/dtl"
	"dyad/dtl/trust"
	"dyad/internal/peer/peertest"
)

func linkTo(piece, budget int, answer func(Request) []byte) Link {
	key := trust.NewKey([]byte("secret"))
	handler := key.Guard(0, zerolog.Nop(), func(_ context.Context, message []byte, reply *dtl.Reply) error {
		req, err := ParseRequest(message)
		reply.Head = append(reply.Head, answer(req)...)
		return err
	})
	return Link{Transport: peertest.Rail(piece, budget, handler), Key: key}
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
		status, err := linkTo(3, peertest.Unlimited, saying(reply)).Read(t.Context(), Request{Op: Range}, p)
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
		answer, err := linkTo(int(piece)+1, peertest.Unlimited, saying(reply)).Call(t.Context(), &Request{Op: Get, Length: 8}, &body)
		if again := slices.Concat(answer.Append(nil), answer.Text, body.Bytes()); body.Len() > 8 || err == nil && !bytes.Equal(again, reply) {
			t.Errorf("came back as %q, %v", again, err)
		}
	})
}
