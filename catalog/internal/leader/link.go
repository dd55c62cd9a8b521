package leader

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/internal/retry"
)

const (
	// silenceTime is how long a call waits before the leader is checked on, and
	// how long that then has to answer.
	silenceTime = time.Second
	// connectTime bounds one attempt to reach the leader over the chosen transport.
	connectTime = 15 * time.Second
)

// link is the way to one Term's leader. It starts on the catalog's own transport,
// and moves to the chosen one once that has been seen to work.
type link struct {
	Term
	// own is set if this node is that leader.
	own    *leader
	chosen atomic.Pointer[route]
	// ctx ends when another link replaces this one, and with it the calls in flight.
	ctx context.Context
	end context.CancelFunc
}

// route leads to a node over the chosen transport.
type route struct {
	call       catalog.Call
	node, mode string
}

// follow replaces the link.
func (n *Node) follow(term Term, own *leader) *link {
	l := &link{Term: term, own: own}
	l.ctx, l.end = context.WithCancel(n.ctx)
	n.mu.Lock()
	defer n.mu.Unlock()
	if old := n.link; old != nil {
		if old.end(); old.Addr != l.Addr {
			dtl.Forget(n.caller, old.Addr)
		}
	}
	n.link = l
	n.startUpgrade(l)
	return l
}

// startUpgrade needs mu.
func (n *Node) startUpgrade(l *link) {
	host := n.host.Load()
	if host == nil || l.own != nil || n.ctx.Err() != nil {
		return
	}
	n.background.Go(func() {
		// A leader that has just started is not in the roster yet.
		for pauses := retry.New(5*time.Millisecond, 5*time.Second); n.upgrade(l, host) != nil && pauses.Pause(l.ctx) == nil; {
			continue
		}
	})
}

func (n *Node) upgrade(l *link, host *catalog.Host) error {
	ctx, cancel := context.WithTimeout(l.ctx, connectTime)
	defer cancel()
	node, err := ping(ctx, l.Term, n.direct(l.Term))
	if err != nil {
		return err
	} else if node == "" {
		return errors.New("the leader has no service")
	}
	call, mode, err := host.Connect(ctx, node)
	if err == nil {
		_, err = ping(ctx, l.Term, call)
	}
	if err == nil {
		l.chosen.Store(&route{call, node, mode})
	}
	return err
}

// direct calls a leader over the catalog's own transport.
func (n *Node) direct(term Term) catalog.Call {
	return func(ctx context.Context, message []byte) ([]byte, error) {
		var answer bytes.Buffer
		err := n.key.Fetch(ctx, n.caller, term.Addr, term.ID, message, &answer)
		return answer.Bytes(), err
	}
}

func ping(ctx context.Context, term Term, call catalog.Call) (node string, err error) {
	ctx, cancel := context.WithTimeout(ctx, silenceTime)
	defer cancel()
	r, _, err := parseAnswer(call(ctx, (&request{op: opPing, term: term.ID}).encode()))
	return r.text, err
}

func parseAnswer(message []byte, err error) (reply, []catalog.Batch, error) {
	if err != nil {
		return reply{}, nil, err
	}
	r, batches, err := parseReply(message)
	if err == nil && r.status == statusDeposed {
		err = errDeposed
	}
	return r, batches, err
}

// ask makes one attempt. It does not give up on a leader that is only slow, which
// would repeat its work, but has it checked on for as long as it is silent.
func (n *Node) ask(ctx context.Context, l *link, direct bool, req *request) (reply, []catalog.Batch, error) {
	req.term = l.ID
	if l.own != nil {
		return parseAnswer(l.own.serve(ctx, req.encode(), nil))
	}
	call := n.direct(l.Term)
	if chosen := l.chosen.Load(); chosen != nil && !direct {
		call = chosen.call
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	defer time.AfterFunc(req.holdTime()+silenceTime, func() {
		for ctx.Err() == nil {
			_, _ = n.find(ctx, l)
			_ = retry.Sleep(ctx, silenceTime/2)
		}
	}).Stop()
	return parseAnswer(call(ctx, req.encode()))
}
