package peer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dyad/internal/failure"
	"dyad/internal/retry"
)

const (
	// A node counts as lost when its service or its host has been down for downTime,
	// which allows for a restart, or when it has not answered for silentTime.
	downTime   = 3 * time.Second
	silentTime = 10 * time.Second
	// watchEvery is the pause between two pings, and watchFor how long they go on after the last question.
	watchEvery = time.Second
	watchFor   = 30 * time.Second
	// declaredTime is how long another node's verdict stands.
	declaredTime = 5 * time.Second
)

// outage is how long a node has failed to answer.
type outage struct {
	since time.Time
	lost  bool
}

// note takes the result of a call that began at a time.
func (o *outage) note(began time.Time, err error) {
	switch {
	case err == nil:
		*o = outage{}
	case failure.IsShortage(err):
	case o.since.IsZero():
		o.since = began
	default:
		down := IsDown(err) || errors.Is(err, syscall.EHOSTUNREACH)
		o.lost = o.lost || time.Since(o.since) >= silentTime || down && time.Since(o.since) >= downTime
	}
}

// Watch pings the nodes that it is asked about. A wrong verdict must cost its user no more than work.
type Watch struct {
	router  *Router
	changes atomic.Uint64

	mu    sync.Mutex
	nodes map[string]*watched
}

type watched struct {
	outage
	asked, declared time.Time
	// verdict is what Lost says.
	verdict bool
}

// NewWatch returns a Watch, which ends with the Router.
func (r *Router) NewWatch() *Watch { return &Watch{router: r, nodes: map[string]*watched{}} }

// watch needs mu.
func (w *Watch) watch(node string) *watched {
	n := w.nodes[node]
	if n == nil {
		n = new(watched)
		w.nodes[node] = n
		w.router.spawn(func() { w.ping(node, n) })
	}
	n.asked = time.Now()
	return n
}

func (w *Watch) ping(node string, n *watched) {
	for wanted := true; wanted && w.router.ctx.Err() == nil; {
		began := time.Now()
		ctx, cancel := context.WithTimeout(w.router.ctx, answerTime)
		_, err := w.router.Control(ctx, node, &Request{Op: Ping})
		cancel()
		w.mu.Lock()
		n.note(began, err)
		w.judge(n)
		if wanted = time.Since(n.asked) < watchFor; !wanted {
			delete(w.nodes, node)
		}
		w.mu.Unlock()
		_ = retry.Sleep(w.router.ctx, watchEvery)
	}
}

func (w *Watch) judge(n *watched) {
	if lost := n.lost || time.Since(n.declared) < declaredTime; lost != n.verdict {
		n.verdict = lost
		w.changes.Add(1)
	}
}

// Lost reports whether a node counts as lost, and has it watched for a while.
func (w *Watch) Lost(node string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.watch(node).verdict
}

// Declare makes a node count as lost for some seconds, whatever it answers here.
func (w *Watch) Declare(node string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.watch(node)
	n.declared = time.Now()
	w.judge(n)
}

// Failing reports whether a node is being watched, and did not answer its last ping.
func (w *Watch) Failing(node string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nodes[node] != nil && !w.watch(node).since.IsZero()
}

// FoundLost lists the nodes that count as lost by this Watch's own pings.
func (w *Watch) FoundLost() (nodes []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for node, n := range w.nodes {
		if n.lost {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// Changes counts the changes of any verdict.
func (w *Watch) Changes() uint64 { return w.changes.Load() }
