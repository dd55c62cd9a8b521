package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"dyad/dtl"
	"dyad/dtl/trust"
	"dyad/internal/checksum"
	"dyad/internal/settings"
	"dyad/internal/wire"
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

func ownerOf(file []byte) func(Request) []byte {
	return func(req Request) []byte {
		return append(Head{Status: OK, Length: req.Length}.Append(nil), file[req.Offset:][:req.Length]...)
	}
}

func emptyFile(t *testing.T) *os.File {
	file, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestDownloadOutlastsRailsThatFail(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random, content := rand.New(source), make([]byte, 5*checksum.Block+7)
	_, _ = source.Read(content)
	for _, size := range []int{0, 1, checksum.Block - 1, checksum.Block, checksum.Block + 1, len(content)} {
		for rails := 1; rails <= 3; rails++ {
			want, file := content[:size], emptyFile(t)
			d := NewDownload(Request{}, int(file.Fd()), int64(size))
			var arrived atomic.Int64
			d.OnArrival = func(bytes, _ int64) { arrived.Add(bytes) }
			var route Route
			for range rails {
				route.Links = append(route.Links, linkTo(1+random.IntN(200<<10), random.IntN(size+1), ownerOf(want)))
			}
			err := d.From(t.Context(), &route, 0)
			if errors.Is(err, errCut) {
				err = d.From(t.Context(), &Route{Links: []Link{linkTo(4097, unlimited, ownerOf(want))}}, 0)
			}
			got, _ := os.ReadFile(file.Name())
			if err != nil || !bytes.Equal(got, want) || d.Sum() != checksum.Bytes(want) || arrived.Load() != int64(size) {
				t.Errorf("%d bytes on %d rails: %d arrived, %d are in the file: %v", size, rails, arrived.Load(), len(got), err)
			}
		}
	}
}

func TestALargeFileTakesTwoStreamsOnOneTCPRail(t *testing.T) {
	want, file := make([]byte, twoStreamsFrom+7), emptyFile(t)
	_, _ = rand.NewChaCha8([32]byte{2}).Read(want)
	d := NewDownload(Request{}, int(file.Fd()), int64(len(want)))
	from := func(budget int, owner func(Request) []byte) error {
		return d.From(t.Context(), &Route{Mode: settings.TCP, Links: []Link{linkTo(256<<10, budget, owner)}}, 0)
	}

	second := make(chan struct{})
	secondAsked := sync.OnceFunc(func() { close(second) })
	err := from(len(want)-3*checksum.Block, func(req Request) []byte {
		if req.Offset > 0 {
			secondAsked()
		}
		select {
		case <-second:
		case <-time.After(10 * time.Second):
			t.Error("the first stripe travels alone")
		}
		return ownerOf(want)(req)
	})
	// With one stripe left, one stream fails and the other has nothing to do.
	if again := from(0, ownerOf(want)); !errors.Is(err, errCut) || !errors.Is(again, errCut) {
		t.Fatalf("a cut rail gave %v, then %v", err, again)
	}
	err = from(len(want)/2, ownerOf(want))
	if got, _ := os.ReadFile(file.Name()); err != nil || !bytes.Equal(got, want) || d.Sum() != checksum.Bytes(want) {
		t.Errorf("the resumed download differs: %v", err)
	}
}

func TestDownloadEndsOnAnswersThatBringNoBlock(t *testing.T) {
	from := func(reply []byte) error {
		d := NewDownload(Request{}, int(emptyFile(t).Fd()), 3)
		return d.From(t.Context(), &Route{Links: []Link{linkTo(5, unlimited, saying(reply))}}, 0)
	}
	for _, reply := range [][]byte{nil, AppendText(nil, OK, "ab"), AppendText(nil, OK, "abcd"), AppendText(nil, OK, "abc")[:headSize+2]} {
		if err := from(reply); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%q gave %v", reply, err)
		}
	}
	var refusal Refusal
	if err := from([]byte(version1Reply)); !errors.As(err, &refusal) || refusal.Status != Redirect || string(refusal.Text) != "n2" {
		t.Errorf("a redirection gave %v", err)
	}
}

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
