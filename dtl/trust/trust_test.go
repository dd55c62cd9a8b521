package trust

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"dyad/dtl"
)

const (
	secret   = "the secret of a group under test"
	audience = 7
	// The message "hello" with nonce 1, and the start of its reply, as
	// Python's hmac module signs them.
	version1Request = "01010000000000000068656c6c6f0cd9023f5c8cc777ca4e99c147c04bc4"
	version1Proof   = "9ee3e0146eadd41e012c52ad51e8f631"
)

// direct hands a request to a function, and delivers the reply in pieces.
type direct struct {
	dtl.Transport
	answer func(request []byte) ([]byte, error)
	piece  int
}

func (d direct) Fetch(_ context.Context, _ string, request []byte, dst io.Writer) error {
	reply, err := d.answer(request)
	for piece := range slices.Chunk(reply, d.piece) {
		if _, err := dst.Write(piece); err != nil {
			return err
		}
	}
	return err
}

// echo is a guarded node that answers with the message.
func echo(secret string, audience uint64, log io.Writer) func([]byte) ([]byte, error) {
	guard := NewKey([]byte(secret)).Guard(audience, zerolog.New(log), func(_ context.Context, message []byte, reply *dtl.Reply) error {
		reply.Head = append(reply.Head, message...)
		return nil
	})
	return func(request []byte) ([]byte, error) {
		var reply dtl.Reply
		err := guard(context.Background(), request, &reply)
		return reply.Head, err
	}
}

func fetch(t *testing.T, answer func([]byte) ([]byte, error), piece int, message string) (string, error) {
	var got bytes.Buffer
	err := NewKey([]byte(secret)).Fetch(t.Context(), direct{answer: answer, piece: piece}, "", audience, []byte(message), &got)
	return got.String(), err
}

func recorded() []byte {
	request, _ := hex.DecodeString(version1Request)
	return request
}

func TestRepliesArriveInPiecesOfAnySize(t *testing.T) {
	for piece := 1; piece <= 2*proofSize; piece++ {
		for _, message := range []string{"", "hello"} {
			if got, err := fetch(t, echo(secret, audience, io.Discard), piece, message); got != message || err != nil {
				t.Errorf("%q in pieces of %d gave %q, %v", message, piece, got, err)
			}
		}
	}
}

func TestVersion1RequestIsAnswered(t *testing.T) {
	reply, err := echo(secret, audience, io.Discard)(recorded())
	if want := version1Proof + hex.EncodeToString([]byte("hello")); hex.EncodeToString(reply) != want || err != nil {
		t.Errorf("got %x, %v; want %s", reply, err, want)
	}
}

func TestOtherVersionIsRefusedByName(t *testing.T) {
	request := recorded()
	request[0] = 2
	if _, err := echo(secret, audience, io.Discard)(request); err == nil || !strings.Contains(err.Error(), "version 2, this node 1") {
		t.Errorf("got %v", err)
	}
}

func TestStrangersAreRefusedAndLogged(t *testing.T) {
	var log bytes.Buffer
	for name, node := range map[string]func([]byte) ([]byte, error){
		"another group": echo("another secret", audience, &log), "another run": echo(secret, audience+1, &log)} {
		log.Reset()
		if got, err := fetch(t, node, 64, "hello"); got != "" || err == nil || !strings.Contains(log.String(), "refused") {
			t.Errorf("%s gave %q, %v and logged %q", name, got, err, &log)
		}
	}
}

func TestEveryChangeToARequestIsRefused(t *testing.T) {
	node := echo(secret, audience, io.Discard)
	for at := range recorded() {
		changed := recorded()
		changed[at] ^= 1
		for _, request := range [][]byte{changed, recorded()[:at]} {
			if reply, err := node(request); err == nil || len(reply) > 0 {
				t.Errorf("%x was answered with %x, %v", request, reply, err)
			}
		}
	}
}

func TestImpostorDeliversNothing(t *testing.T) {
	earlier, _ := echo(secret, audience, io.Discard)(recorded())
	for name, reply := range map[string]func(request []byte) []byte{
		"silence":          func([]byte) []byte { return nil },
		"a short proof":    func([]byte) []byte { return make([]byte, proofSize-1) },
		"an earlier reply": func([]byte) []byte { return earlier },
		"our own proof":    func(request []byte) []byte { return slices.Concat(request[len(request)-proofSize:], []byte("data")) },
	} {
		for _, piece := range []int{1, 64} {
			got, err := fetch(t, func(request []byte) ([]byte, error) { return reply(request), nil }, piece, "hello")
			if got != "" || !errors.Is(err, ErrImpostor) {
				t.Errorf("%s gave %q, %v", name, got, err)
			}
		}
	}
}

func FuzzGuard(f *testing.F) {
	f.Add(recorded())
	f.Add([]byte{Version})
	node := echo(secret, audience, io.Discard)
	f.Fuzz(func(t *testing.T, request []byte) {
		if _, err := node(request); (err == nil) != bytes.Equal(request, recorded()) {
			t.Errorf("got %v", err)
		}
	})
}
