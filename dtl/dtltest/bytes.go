package dtltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/dtl"

	"golang.org/x/sync/errgroup"
)

// boundaries lists sizes on both sides of every likely buffer's end.
func boundaries(limit int64) []int64 {
	sizes := []int64{0, 64*kib + 255, 64*kib + 256, 64*kib + 257, 65*kib - 1, 65 * kib, 65*kib + 1}
	for size := int64(2); size <= limit; size *= 2 {
		sizes = append(sizes, size-1, size, size+1, size*3/2)
	}
	return sizes
}

func (s *suite) sizes(t *testing.T) {
	p := s.pair(t, longTimeout)
	sizes := boundaries(16 * mib)
	// A back end's own header shares a message buffer with the reply.
	for size := range int64(320) {
		sizes = append(sizes, 4*kib-size, 8*kib-size)
	}
	var total int64
	for _, size := range sizes {
		p.mustFetch(t, order{Offset: size % 4093, Length: size})
		total += size
	}
	eventually(t, p.settled)
	if sent := p.sent.Load(); sent != total {
		t.Errorf("Done reported %d bytes of %d", sent, total)
	}
}

func (s *suite) ranges(t *testing.T) {
	p := s.pair(t, longTimeout)
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		p.mustFetch(t, randomOrder(random))
	}
	p.mustFetch(t, order{Offset: int64(len(content())) - 1, Length: 1})
}

func randomOrder(random *rand.Rand) order {
	return order{Head: random.Int64N(300), Offset: random.Int64N(32 * mib), Length: random.Int64N(1 << (8 + random.IntN(16)))}
}

func (s *suite) heads(t *testing.T) {
	p := s.pair(t, longTimeout)
	var total int64
	for _, size := range boundaries(4 * mib) {
		length := size%3*100*kib + 1
		p.mustFetch(t, order{Head: size, Offset: size})
		p.mustFetch(t, order{Head: size, Offset: 5, Length: length})
		total += length
	}
	eventually(t, p.settled)
	if sent := p.sent.Load(); sent != total {
		t.Errorf("Done reported %d bytes, but %d were the file's", sent, total)
	}
}

func (s *suite) requests(t *testing.T) {
	p := s.pair(t, longTimeout)
	long := append(order{Action: echo}.encode(), content()[:2*dtl.MaxRequest]...)
	for _, size := range boundaries(dtl.MaxRequest) {
		var got bytes.Buffer
		err := p.consumer.Fetch(t.Context(), p.owner.Addr(), long[:size], &got)
		if size > dtl.MaxRequest {
			if !errors.Is(err, dtl.ErrTooLarge) {
				t.Errorf("a request of %d bytes: got %v, want ErrTooLarge", size, err)
			}
		} else if err != nil || !bytes.Equal(got.Bytes(), long[:size]) {
			t.Errorf("a request of %d bytes came back as %d others, error %v", size, got.Len(), err)
		}
	}
}

// crowd makes random fetches from several callers at once.
func crowd(group *errgroup.Group, consumer dtl.Transport, peer string, callers, each int, seed uint64) {
	for caller := range callers {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(seed, uint64(caller)))
			for i := range each {
				o := randomOrder(random)
				if i == 0 {
					o.Length = 5*mib + int64(caller)
				}
				if err := fetch(consumer, peer, o, nil); err != nil {
					return fmt.Errorf("%+v: %w", o, err)
				}
			}
			return nil
		})
	}
}

func (s *suite) concurrent(t *testing.T) {
	p := s.pair(t, longTimeout)
	for _, round := range []struct{ callers, each int }{{16, 12}, {80, 1}} {
		var group errgroup.Group
		crowd(&group, p.consumer, p.owner.Addr(), round.callers, round.each, 3)
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}

// bothWays has two owners fetch from each other and from themselves, which
// would deadlock if serving and fetching waited for the same buffers.
func (s *suite) bothWays(t *testing.T) {
	server := newServer(t, s.path)
	a, b := s.open(t, server.handle, longTimeout), s.open(t, server.handle, longTimeout)
	var group errgroup.Group
	crowd(&group, a, b.Addr(), 20, 2, 4)
	crowd(&group, b, a.Addr(), 20, 2, 5)
	crowd(&group, a, a.Addr(), 2, 2, 6)
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
}

func (s *suite) refusal(t *testing.T) {
	p := s.pair(t, longTimeout)
	for range 3 {
		err := p.fetch(order{Action: refuse})
		if !errors.Is(err, dtl.ErrRefused) || strings.Contains(err.Error(), refusalText) {
			t.Fatalf("got %v, want ErrRefused without the Handler's text", err)
		}
		mustWork(t, p.consumer, p.owner.Addr())
	}
}

func (s *suite) badAddress(t *testing.T) {
	p := s.pair(t, longTimeout)
	addr := p.owner.Addr()
	if addr == "" || strings.ContainsFunc(addr, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Errorf("the address %q is not printable text", addr)
	}
	for _, peer := range []string{"", "?", "\x00\xff", strings.Repeat("?", 5000)} {
		ctx, cancel := context.WithTimeout(t.Context(), hang)
		if err := fetchContext(ctx, p.consumer, peer, order{}, nil); err == nil || ctx.Err() != nil {
			t.Errorf("address %.20q: got %v, want a prompt error", peer, err)
		}
		cancel()
	}
	mustWork(t, p.consumer, addr)
}

func (s *suite) shrunkFile(t *testing.T) {
	own := *s
	own.path = filepath.Join(t.TempDir(), "shrinking")
	if err := os.WriteFile(own.path, content(), 0o600); err != nil {
		t.Fatal(err)
	}
	p := own.pair(t, longTimeout)
	mustFail := func(o order, before hook) {
		t.Helper()
		if await(t, "the fetch", background(func() error { return fetch(p.consumer, p.owner.Addr(), o, before) })) == nil {
			t.Fatalf("%+v: no error, though the file is too short", o)
		}
	}
	const rest = large - 4*mib
	mustFail(order{Length: large}, once(0, func() error { return os.Truncate(own.path, rest) }))
	for _, length := range []int64{2, 100 * kib, 3 * mib} {
		mustFail(order{Head: 8, Offset: rest - length + 1, Length: length}, nil)
	}
	mustWork(t, p.consumer, p.owner.Addr())
}
