package dtltest

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"dyad/dtl"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	// large is more than any transport or socket holds in flight.
	large = 48 * mib
)

// content is the file that owners serve. It never repeats, so a piece that
// lands in the wrong place or the wrong fetch is noticed.
var content = sync.OnceValue(func() []byte {
	data := make([]byte, large+mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

type suite struct {
	backend dtl.Backend
	config  dtl.Config
	test    string // the test or benchmark that a peer process runs
	brief   bool   // leave out most of what waits for a deadline
	path    string // a file that holds content
}

func newSuite(t testing.TB, backend dtl.Backend, config dtl.Config, dir string) *suite {
	s := &suite{backend: backend, config: config, test: t.Name(), path: filepath.Join(dir, "content")}
	if err := os.WriteFile(s.path, content(), 0o600); err != nil {
		t.Fatal(err)
	}
	return s
}

// open starts a Transport that ends with the test.
func (s *suite) open(t testing.TB, handler dtl.Handler, timeout time.Duration) dtl.Transport {
	t.Helper()
	config := s.config
	config.Handler, config.Timeout = handler, timeout
	transport, err := s.backend.Open(config)
	if err != nil {
		t.Fatalf("open: %v", err)
	}
	t.Cleanup(func() {
		if err := await(t, "Close", background(transport.Close)); err != nil {
			t.Errorf("close: %v", err)
		}
	})
	return transport
}

// pair is an owner and a consumer in this process.
type pair struct {
	*server
	owner, consumer dtl.Transport
}

// pair also checks, as the test ends, that both sides let go of everything.
func (s *suite) pair(t testing.TB, timeout time.Duration) *pair {
	t.Helper()
	p := &pair{server: newServer(t, s.path)}
	p.owner = s.open(t, p.handle, timeout)
	p.consumer = s.open(t, nil, timeout)
	t.Cleanup(func() {
		if !t.Failed() {
			eventually(t, p.settled)
			eventually(t, func() error { return released(p.owner, p.consumer) })
		}
	})
	return p
}

func (p *pair) fetch(o order) error { return fetch(p.consumer, p.owner.Addr(), o, nil) }

func (p *pair) mustFetch(t testing.TB, o order) {
	t.Helper()
	if err := p.fetch(o); err != nil {
		t.Fatalf("%+v: %v", o, err)
	}
}

// mustWork checks a small fetch and a large one.
func mustWork(t testing.TB, consumer dtl.Transport, peer string) {
	t.Helper()
	for _, o := range []order{{Head: 9, Offset: 1, Length: 100}, {Head: 9, Offset: 77, Length: 9 * mib}} {
		if err := fetch(consumer, peer, o, nil); err != nil {
			t.Fatalf("%+v: %v", o, err)
		}
	}
}

func released(transports ...dtl.Transport) error {
	for i, transport := range transports {
		if counter, ok := transport.(interface{ Held() int }); ok {
			if held := counter.Held(); held != 0 {
				return fmt.Errorf("transport %d still holds %d buffers, handles or streams", i, held)
			}
		}
	}
	return nil
}

// A hook runs before each write to a checker, with the bytes written so far.
type hook func(written int64) error

// once returns a hook that runs f at the first write from position at on.
func once(at int64, f func() error) hook {
	done := false
	return func(written int64) error {
		if done || written < at {
			return nil
		}
		done = true
		return f()
	}
}

func fetch(consumer dtl.Transport, peer string, o order, before hook) error {
	return fetchContext(context.Background(), consumer, peer, o, before)
}

// fetchContext returns nil only if the right bytes arrived. A wrong byte is a
// panic, so that no case can take it for the error that it expects.
func fetchContext(ctx context.Context, consumer dtl.Transport, peer string, o order, before hook) error {
	dst := &checker{order: o, before: before}
	if err := consumer.Fetch(ctx, peer, o.encode(), dst); err != nil {
		return err
	}
	if dst.written != o.Head+o.Length {
		panic(fmt.Sprintf("%+v: Fetch returned nil after %d bytes", o, dst.written))
	}
	return nil
}

// checker compares a stream with what its order asks for.
type checker struct {
	order
	before  hook
	written int64
}

func (c *checker) Write(p []byte) (int, error) {
	if c.before != nil {
		if err := c.before(c.written); err != nil {
			return 0, err
		}
	}
	head := c.head()[min(c.written, c.Head):]
	body := content()[c.Offset+max(0, c.written-c.Head) : c.Offset+c.Length]
	split := min(len(head), len(p))
	if !bytes.HasPrefix(head, p[:split]) || !bytes.HasPrefix(body, p[split:]) {
		panic(fmt.Sprintf("%+v: wrong bytes among the %d after position %d", c.order, len(p), c.written))
	}
	c.written += int64(len(p))
	return len(p), nil
}
