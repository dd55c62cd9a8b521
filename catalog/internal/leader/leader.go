package leader

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"

	"golang.org/x/time/rate"

	"dyad/dtl"
)

var errDeposed = errors.New("its term is over")

// leader is the state of this node's own Term.
type leader struct {
	Term
	node      *Node
	transport dtl.Transport
	lease     lease
	offers    offers
	awaits    *rate.Limiter
	// ctx ends with the term. running has the goroutines of its logs, and closed comes after them.
	ctx     context.Context
	end     context.CancelFunc
	closed  chan struct{}
	running sync.WaitGroup

	mu   sync.Mutex
	logs map[string]*log
}

// newLeader opens a leader whose address nobody knows yet.
func (n *Node) newLeader(last Term, waits bool) (l *leader, err error) {
	l = &leader{Term: Term{ID: rand.Uint64() | 1, Number: last.Number + 1, Waits: waits}, node: n,
		awaits: rate.NewLimiter(awaitRate, awaitBurst), closed: make(chan struct{}), logs: map[string]*log{}}
	l.lease.renewed = make(chan struct{})
	l.ctx, l.end = context.WithCancel(n.ctx)
	config := n.config
	config.Handler = n.key.Guard(l.ID, config.Log, func(ctx context.Context, message []byte, out *dtl.Reply) (err error) {
		out.Head, err = l.serve(ctx, message, out.Head)
		return err
	})
	if l.transport, err = n.backend.Open(config); err != nil {
		l.end()
		return nil, err
	}
	l.Addr = l.transport.Addr()
	return l, nil
}

// close ends the term, and commits what is left.
func (l *leader) close() {
	l.mu.Lock()
	l.end()
	l.mu.Unlock()
	l.running.Wait()
	l.node.record.Resign()
	l.transport.Close()
	close(l.closed)
}

// serve answers a request. A nil leader is a node that does not lead.
func (l *leader) serve(ctx context.Context, message, out []byte) ([]byte, error) {
	req, err := parseRequest(message)
	if err != nil {
		return out, err
	}
	r := reply{status: statusDeposed}
	if l != nil && req.term == l.ID {
		r, err = l.answer(ctx, &req)
		switch {
		case l.ctx.Err() != nil:
			r = reply{status: statusDeposed}
		case err != nil && ctx.Err() != nil:
			return out, err
		case err != nil:
			r = reply{status: statusFailed, text: err.Error()}
		}
	}
	return r.appendTo(out), nil
}

func (l *leader) answer(ctx context.Context, req *request) (r reply, err error) {
	switch req.op {
	case opPing:
		if host := l.node.host.Load(); host != nil {
			r.text = host.Node
		}
		return r, nil
	case opOffer:
		l.offers.add(req)
		return r, nil
	}
	for err = errClosed; errors.Is(err, errClosed); {
		var g *log
		if g, err = l.open(ctx, req.namespace, req.appends()); err == nil {
			r, err = g.answer(ctx, req)
		}
	}
	if err != nil {
		return r, err
	}
	// Checking last means that a successor finds whatever this reply shows.
	return r, l.confirm(ctx)
}

// open returns a namespace's log once it has been read from the Record.
func (l *leader) open(ctx context.Context, namespace string, create bool) (*log, error) {
	l.mu.Lock()
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return nil, errDeposed
	}
	g := l.logs[namespace]
	if g == nil || g.ctx.Err() != nil || create && g.missing.Load() {
		previous, next := g, newLog(l, namespace)
		l.running.Go(func() { next.run(previous, create) })
		g, l.logs[namespace] = next, next
	}
	l.mu.Unlock()
	if err := wait(ctx, g.opened); err != nil {
		return nil, fmt.Errorf("open the log: %w", err)
	}
	return g, g.failure
}

func (l *leader) forget(g *log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.logs[g.namespace] == g {
		delete(l.logs, g.namespace)
	}
}

// wait leaves ctx alone if it can, since asking for its channel may set a timer.
func wait(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
