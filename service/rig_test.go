package service

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"dyad/catalog"
	"dyad/catalog/embedded"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/settings"
)

// patience is how long anything may take, on a loaded machine, before it counts as hung.
const patience = 60 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(holds func() bool) bool {
	for began := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > patience {
			return false
		}
	}
	return true
}

// rig is a group of services in this process, on the real embedded catalog and
// TCP transport, with switches that delay or break their calls. Its tests do
// not run in parallel, since it checks the whole process for leaks.
type rig struct {
	t     *testing.T
	dir   string
	nodes []*rigNode
}

type rigNode struct {
	Config
	rig     *rig
	service *Service
	log     lockedBuffer
	// nextPID is the process that the next connection stands for.
	nextPID chan int

	// appends and reads hold up its calls to the catalog, following only the reads
	// that no call needs, answers its answers to peers, and arrivals the bytes of
	// large replies.
	appends, reads, following, answers, arrivals gate
	// requests counts those of its peers.
	requests atomic.Int64
	// refusal, if set, is what its appends fail with.
	refusal atomic.Pointer[error]
	// damage counts down the large replies that arrive damaged.
	damage atomic.Int64
	// lastBatch is the last that it has appended.
	lastBatch atomic.Pointer[[]byte]
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

// newRig makes nodes named 0, 1 and so on, each with one directory, and starts none.
func newRig(t *testing.T, nodes int) *rig {
	// The runtime opens its poller on first use.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, errors.Join(err, listener.Close()))
	goroutines, descriptors := goleak.IgnoreCurrent(), openDescriptors(t)
	dir, err := os.MkdirTemp("", "dyad")
	must(t, err)
	dir, err = settings.RealPath(dir)
	must(t, err)
	r := &rig{t: t, dir: dir}
	for i := range nodes {
		name := strconv.Itoa(i)
		n := &rigNode{rig: r, nextPID: make(chan int, 1), Config: Config{Node: name, StateDir: dir + "/state" + name,
			Producer: dir + "/" + name, Consumer: dir + "/" + name, ControlMode: settings.TCP}}
		n.Log, n.Backends = zerolog.New(&n.log), []dtl.Backend{n.backend()}
		r.nodes = append(r.nodes, n)
	}
	t.Cleanup(func() {
		for i := range r.nodes {
			n := r.nodes[len(r.nodes)-1-i]
			if t.Failed() {
				t.Logf("the log of node %s:\n%s", n.Node, n.log.tail())
			}
			n.stop()
		}
		must(t, os.RemoveAll(dir))
		goleak.VerifyNone(t, goroutines)
		if !eventually(func() bool { return t.Failed() || openDescriptors(t) <= descriptors }) {
			t.Errorf("%d descriptors have leaked", openDescriptors(t)-descriptors)
		}
	})
	return r
}

func (n *rigNode) start() {
	t := n.rig.t
	for _, dir := range []string{n.StateDir, n.Producer, n.Consumer} {
		must(t, os.MkdirAll(dir, 0o700))
	}
	shared, err := embedded.Open(n.rig.dir, tcp.Backend(), dtl.Config{Log: zerolog.Nop()})
	must(t, err)
	n.Catalog = faultyCatalog{shared, n}
	n.service, err = start(t.Context(), n.Config, func(*net.UnixConn) (int, error) { return <-n.nextPID, nil })
	must(t, err)
}

func (n *rigNode) stop() {
	for _, g := range []*gate{&n.appends, &n.reads, &n.following, &n.answers, &n.arrivals} {
		g.open()
	}
	n.refusal.Store(nil)
	n.end((*Service).Close)
}

// kill ends the service without a word to the catalog, as SIGKILL would.
func (n *rigNode) kill() {
	n.end(func(s *Service) {
		s.sessions.StopAccepting()
		s.release()
	})
}

func (n *rigNode) end(how func(*Service)) {
	if n.service != nil {
		how(n.service)
		n.service = nil
		must(n.rig.t, n.Catalog.Close())
	}
}

// gate holds up calls while it is shut.
type gate struct {
	mu     sync.Mutex
	opened chan struct{}
	held   atomic.Int64
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

func (g *gate) pass(ctx context.Context) error {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened == nil {
		return nil
	}
	g.held.Add(1)
	defer g.held.Add(-1)
	select {
	case <-opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type faultyCatalog struct {
	catalog.Catalog
	node *rigNode
}

// Attach leaves the catalog on its own transport, which the switches for peers do not reach.
func (c faultyCatalog) Attach(host catalog.Host) {
	host.Connect = func(context.Context, string) (catalog.Call, string, error) { return nil, "", errors.ErrUnsupported }
	c.Catalog.(catalog.Hosted).Attach(host)
}

func (c faultyCatalog) Role() (bool, string) { return c.Catalog.(catalog.Hosted).Role() }

func (c faultyCatalog) Serve(context.Context, []byte, []byte) ([]byte, error) {
	return nil, errors.ErrUnsupported
}

func (c faultyCatalog) Append(ctx context.Context, namespace string, batch []byte) error {
	if err := c.node.appends.pass(ctx); err != nil {
		return err
	} else if refusal := c.node.refusal.Load(); refusal != nil {
		return *refusal
	}
	c.node.lastBatch.Store(&batch)
	return c.Catalog.Append(ctx, namespace, batch)
}

func (c faultyCatalog) Read(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	if err := c.node.reads.pass(ctx); err != nil {
		return catalog.Page{}, err
	}
	return c.Catalog.Read(ctx, namespace, from)
}

func (c faultyCatalog) Await(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	page, err := c.Catalog.Await(ctx, namespace, from)
	return page, errors.Join(err, c.node.reads.pass(ctx), c.node.following.pass(ctx))
}

func (c faultyCatalog) AwaitKeys(ctx context.Context, namespace string, from catalog.Cursor, keys []uint64) (catalog.Page, error) {
	page, err := c.Catalog.(catalog.Selective).AwaitKeys(ctx, namespace, from, keys)
	return page, errors.Join(err, c.node.reads.pass(ctx), c.node.following.pass(ctx))
}

func (n *rigNode) backend() dtl.Backend {
	backend := tcp.Backend()
	backend.Open = func(config dtl.Config) (dtl.Transport, error) {
		handle := config.Handler
		config.Handler = func(ctx context.Context, request []byte, reply *dtl.Reply) error {
			n.requests.Add(1)
			if err := n.answers.pass(ctx); err != nil {
				return err
			}
			return handle(ctx, request, reply)
		}
		transport, err := tcp.Open(config)
		return faultyTransport{transport, n}, err
	}
	return backend
}

type faultyTransport struct {
	dtl.Transport
	node *rigNode
}

func (t faultyTransport) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	return t.Transport.Fetch(ctx, peer, request, &faultyReply{Writer: dst, ctx: ctx, node: t.node})
}

func (t faultyTransport) Forget(peer string) { dtl.Forget(t.Transport, peer) }

// These are the places in a reply at which it is damaged, and at which it stalls.
const damageAt, stallAt = 300_000, 1<<20 + 1000

type faultyReply struct {
	io.Writer
	ctx     context.Context
	node    *rigNode
	written int
}

func (r *faultyReply) Write(p []byte) (int, error) {
	damaged, before := damageAt-r.written, stallAt-r.written
	if r.written += len(p); damaged >= 0 && damaged < len(p) && r.node.damage.Add(-1) >= 0 {
		p[damaged]++
	}
	if before < 0 || before >= len(p) {
		return r.Writer.Write(p)
	}
	if _, err := r.Writer.Write(p[:before]); err != nil {
		return 0, err
	} else if err := r.node.arrivals.pass(r.ctx); err != nil {
		return 0, err
	}
	_, err := r.Writer.Write(p[before:])
	return len(p), err
}

type lockedBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

func (b *lockedBuffer) tail() string {
	text := b.String()
	return text[max(0, len(text)-2500):]
}
