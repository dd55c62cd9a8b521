package fetch

import (
	"bytes"
	"context"
	"errors"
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
	"dyad/internal/peer"
	"dyad/internal/peer/peertest"
	"dyad/internal/request"
	"dyad/internal/wire"
)

func linkTo(piece, budget int, answer func(peer.Request) []byte) peer.Link {
	key := trust.NewKey([]byte("secret"))
	handler := key.Guard(0, zerolog.Nop(), func(_ context.Context, message []byte, reply *dtl.Reply) error {
		req, err := peer.ParseRequest(message)
		reply.Head = append(reply.Head, answer(req)...)
		return err
	})
	return peer.Link{Transport: peertest.Rail(piece, budget, handler), Key: key}
}

func saying(reply []byte) func(peer.Request) []byte {
	return func(peer.Request) []byte { return reply }
}

func ownerOf(file []byte) func(peer.Request) []byte {
	return func(req peer.Request) []byte {
		return append(peer.Head{Status: peer.OK, Length: req.Length}.Append(nil), file[req.Offset:][:req.Length]...)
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

// downloadOf returns a download of content into a file that holds have.
func downloadOf(t *testing.T, content, have []byte) (*download, *os.File) {
	file, listOf := emptyFile(t), func(data []byte) checksum.List {
		var stream checksum.Stream
		stream.Add(data)
		return stream.End()
	}
	d := &download{get: peer.Request{Op: peer.Get}, progress: new(request.Progress), list: listOf(content), onArrival: func(int64) {},
		accepts: func(listed checksum.BlockSum, hash uint64) bool {
			return len(content) <= checksum.Block || hash == listed.Hash
		}}
	_, err := file.Write(have)
	if err == nil {
		_, err = d.begin(int64(len(content)), Target{FD: int(file.Fd()), Have: listOf(have)})
	}
	if err != nil {
		t.Fatal(err)
	}
	return d, file
}

func TestOnlyBlocksThatAreLackingTravelAndADamagedOneLeavesNoTrace(t *testing.T) {
	want := make([]byte, 6*checksum.Block+9)
	_, _ = rand.NewChaCha8([32]byte{3}).Read(want)
	have := slices.Clone(want[:4*checksum.Block+5])
	clear(want[checksum.Block : 2*checksum.Block])
	clear(want[2*checksum.Block+4096:][:8192])
	d, file := downloadOf(t, want, have)
	var asked []int64
	damaged := slices.Clone(want)
	damaged[2*checksum.Block+5000] = 1
	from := func(source []byte) error {
		return d.from(t.Context(), &peer.Route{Links: []peer.Link{linkTo(70001, peertest.Unlimited, func(req peer.Request) []byte {
			asked = append(asked, req.Offset/checksum.Block, req.Length/checksum.Block)
			return ownerOf(source)(req)
		})}}, 0)
	}
	first, second := from(damaged), from(want)
	got, _ := os.ReadFile(file.Name())
	if !errors.Is(first, peer.ErrDamaged) || second != nil || !bytes.Equal(got, want) || !slices.Equal(asked, []int64{2, 1, 2, 1, 4, 2}) {
		t.Errorf("got %v and then %v, after asking for %v", first, second, asked)
	}
}

func TestDownloadOutlastsRailsThatFail(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random, content := rand.New(source), make([]byte, 5*checksum.Block+7)
	_, _ = source.Read(content)
	for _, size := range []int{0, 1, checksum.Block - 1, checksum.Block, checksum.Block + 1, len(content)} {
		for rails := 1; rails <= 3; rails++ {
			want := content[:size]
			d, file := downloadOf(t, want, nil)
			var arrived atomic.Int64
			d.onArrival = func(bytes int64) { arrived.Add(bytes) }
			var route peer.Route
			for range rails {
				route.Links = append(route.Links, linkTo(1+random.IntN(200<<10), random.IntN(size+1), ownerOf(want)))
			}
			err := d.from(t.Context(), &route, 0)
			if errors.Is(err, peertest.ErrCut) {
				err = d.from(t.Context(), &peer.Route{Links: []peer.Link{linkTo(4097, peertest.Unlimited, ownerOf(want))}}, 0)
			}
			got, _ := os.ReadFile(file.Name())
			if err != nil || !bytes.Equal(got, want) || arrived.Load() != int64(size) {
				t.Errorf("%d bytes on %d rails: %d arrived, %d are in the file: %v", size, rails, arrived.Load(), len(got), err)
			}
		}
	}
}

func TestALargeFileTakesSeveralStreamsOnOneRail(t *testing.T) {
	want := make([]byte, 2*streamShare+7)
	_, _ = rand.NewChaCha8([32]byte{2}).Read(want)
	d, file := downloadOf(t, want, nil)
	from := func(budget int, owner func(peer.Request) []byte) error {
		return d.from(t.Context(), &peer.Route{Links: []peer.Link{linkTo(256<<10, budget, owner)}}, 0)
	}

	second := make(chan struct{})
	secondAsked := sync.OnceFunc(func() { close(second) })
	err := from(len(want)-3*checksum.Block, func(req peer.Request) []byte {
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
	if again := from(0, ownerOf(want)); !errors.Is(err, peertest.ErrCut) || !errors.Is(again, peertest.ErrCut) {
		t.Fatalf("a cut rail gave %v, then %v", err, again)
	}
	err = from(len(want)/2, ownerOf(want))
	if got, _ := os.ReadFile(file.Name()); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the resumed download differs: %v", err)
	}
}

func TestDownloadEndsOnAnswersThatBringNoBlock(t *testing.T) {
	from := func(reply []byte) error {
		d, _ := downloadOf(t, []byte("abc"), nil)
		return d.from(t.Context(), &peer.Route{Links: []peer.Link{linkTo(5, peertest.Unlimited, saying(reply))}}, 0)
	}
	for _, reply := range [][]byte{nil, peer.AppendText(nil, peer.OK, "ab"), peer.AppendText(nil, peer.OK, "abcd"), bytes.TrimSuffix(peer.AppendText(nil, peer.OK, "abc"), []byte("c"))} {
		if err := from(reply); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%q gave %v", reply, err)
		}
	}
	var refusal peer.Refusal
	if err := from(peer.AppendText(nil, peer.Redirect, "n2")); !errors.As(err, &refusal) || refusal.Status != peer.Redirect || string(refusal.Text) != "n2" {
		t.Errorf("a redirection gave %v", err)
	}
}
