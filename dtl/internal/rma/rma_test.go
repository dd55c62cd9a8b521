package rma

import (
	"bytes"
	"testing"

	"dyad/dtl"
)

// The whole of this package runs under the suite in dtl/ucx and dtl/margo.

func FuzzMessage(f *testing.F) {
	f.Add(message{opPush, 1, 2, 3, pieceSize, []byte("key")}.appendTo(nil))
	f.Add(message{code: opRead, at: -1}.appendTo(nil))
	f.Add(message{code: opRead, n: bufferSize + 1}.appendTo(nil))
	f.Fuzz(func(t *testing.T, p []byte) {
		m, err := parse(p)
		if err == nil && (m.at < 0 || m.n > bufferSize || !bytes.Equal(m.appendTo(nil), p)) {
			t.Errorf("%x became %+v", p, m)
		}
	})
}

func TestPiecesFitTheirBuffersAndCoverTheStream(t *testing.T) {
	for size := int64(1); size < 5*pieceSize; size += 4099 {
		at := int64(0)
		for at < size {
			n := pieceLength(at, size)
			if n <= 0 || n > bufferSize {
				t.Fatalf("a piece of %d bytes at %d of %d", n, at, size)
			}
			at += int64(n)
		}
		if at != size {
			t.Fatalf("pieces cover %d bytes of %d", at, size)
		}
	}
}

type countedBuffer struct {
	HostMemory
	retired bool
}

func (b *countedBuffer) Key() []byte { return nil }
func (b *countedBuffer) Retire()     { b.retired = true }

func TestPoolIsBoundedAndNeverReusesARetiredBuffer(t *testing.T) {
	registered := 0
	p := pool{size: usualPool, register: func(int) (Buffer, error) { registered++; return &countedBuffer{}, nil }}
	for round := range 3 {
		var out []Buffer
		for {
			b, _ := p.take(t.Context(), true)
			if b == nil {
				break
			}
			if b.(*countedBuffer).retired {
				t.Fatal("a retired buffer came back")
			}
			out = append(out, b)
		}
		if len(out) != usualPool+spare || registered != usualPool+spare+round {
			t.Fatalf("round %d: %d buffers out, %d registered", round, len(out), registered)
		}
		p.retire(out[0])
		for _, b := range out[1:] {
			p.give(b)
		}
	}
}

func TestTheWindowGrowsWithTheLinkAndShrinksWithTheDisk(t *testing.T) {
	under := func(n int, done bool) (pieces []*piece) {
		for range n {
			p := &piece{done: make(chan struct{})}
			if pieces = append(pieces, p); done {
				close(p.done)
			}
		}
		return pieces
	}
	size, release := poolSize(dtl.Config{InFlight: 7 << 20})
	defer release()
	w := window{firstWindow, size}
	for _, step := range []struct {
		done bool
		want int
	}{{false, 7}, {true, leastWindow}} {
		for range 20 {
			w.adapt(under(w.pieces, step.done))
		}
		if w.pieces != step.want {
			t.Errorf("the window is %d pieces, not %d", w.pieces, step.want)
		}
	}
}

func TestPeersCloseABrokenEndpointWithItsLastUser(t *testing.T) {
	dialled, open := 0, map[int]bool{}
	c := Peers[int]{
		Dial:   func(string) (int, error) { dialled++; open[dialled] = true; return dialled, nil },
		HangUp: func(endpoint int) { delete(open, endpoint) },
	}
	first, _ := c.Acquire("a")
	second, _ := c.Acquire("a")
	c.Release(first, true)
	third, _ := c.Acquire("a")
	if second.Endpoint != 1 || third.Endpoint != 2 || !open[1] {
		t.Fatalf("endpoints %d and %d, open %v", second.Endpoint, third.Endpoint, open)
	}
	c.Release(second, false)
	c.Release(third, false)
	if open[1] || !open[2] {
		t.Fatalf("open: %v", open)
	}
	for i := range 2 * maxPeers {
		p, _ := c.Acquire(string(rune(i)))
		c.Release(p, false)
	}
	if len(open) != maxPeers {
		t.Errorf("%d endpoints are kept", len(open))
	}
	if c.Close(); len(open) != 0 {
		t.Errorf("%d endpoints outlive Close", len(open))
	}
}
