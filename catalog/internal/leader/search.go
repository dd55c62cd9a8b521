package leader

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"dyad/dtl"
	"dyad/internal/retry"
)

// search is one attempt to find the leader, or to become it. It can take seconds,
// so it runs in the background and serves every caller that is still waiting.
type search struct {
	done chan struct{}
	err  error
}

// find returns the link to the leader. It looks again if that is the one in doubt.
func (n *Node) find(ctx context.Context, doubted *link) (*link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return nil, dtl.ErrClosed
	} else if n.link != nil && n.link != doubted {
		return n.link, nil
	}
	s := n.search
	if s == nil {
		s = &search{done: make(chan struct{})}
		n.search = s
		n.background.Go(func() {
			s.err = n.look(doubted)
			n.mu.Lock()
			defer n.mu.Unlock()
			n.search = nil
			close(s.done)
		})
	}
	var replaced <-chan struct{}
	if n.link != nil {
		replaced = n.link.ctx.Done()
	}
	n.mu.Unlock()
	var err error
	select {
	case <-s.done:
		err = s.err
	case <-replaced:
	case <-ctx.Done():
		err = ctx.Err()
	}
	n.mu.Lock()
	return n.link, err
}

func (n *Node) look(doubted *link) error {
	last, err := n.record.Latest(n.ctx)
	if err != nil {
		return err
	} else if last == (Term{}) {
		return n.takeOver(last, true)
	} else if doubted == nil || doubted.Term != last {
		n.follow(last, nil)
		return nil
	}
	if _, err := ping(n.ctx, last, n.direct(last)); n.ctx.Err() != nil {
		return dtl.ErrClosed
	} else if err != nil {
		return n.takeOver(last, errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errDeposed))
	}
	if chosen := doubted.chosen.Load(); chosen != nil {
		return n.checkRoute(last, chosen)
	}
	return nil
}

// checkRoute is for a leader that answers on the catalog's own transport.
func (n *Node) checkRoute(term Term, chosen *route) error {
	began := time.Now()
	_, err := ping(n.ctx, term, chosen.call)
	if err == nil {
		return nil
	}
	n.config.Log.Info().Err(err).Msgf("calling the catalog's leader over %s for now", n.backend.Name)
	next := n.follow(term, nil)
	// A leader that stays cut off from the chosen transport would slow down every node.
	// One that is only stopping goes meanwhile.
	for {
		if _, err := ping(n.ctx, term, n.direct(term)); err != nil || next.chosen.Load() != nil {
			return nil
		} else if time.Since(began) >= silenceTime {
			break
		}
		_ = retry.Sleep(n.ctx, silenceTime/20)
	}
	if !n.host.Load().ReachesOthers(n.ctx, chosen.node) {
		return nil
	}
	return n.takeOver(term, false)
}

// takeOver makes this node the successor of a leader that does not answer, or follows the one that is.
func (n *Node) takeOver(last Term, refused bool) error {
	if own := n.own.Load(); own != nil {
		own.end()
		if err := wait(n.ctx, own.closed); err != nil {
			return dtl.ErrClosed
		}
	}
	why := Silence{refused, func(context.Context) bool { return false }}
	if host := n.host.Load(); host != nil {
		why.Isolated = host.Isolated
	}
	gone, err := n.record.Stand(n.ctx, last, why)
	if err != nil {
		return err
	}
	l, err := n.claim(last, gone)
	if l != nil {
		n.own.Store(l)
		n.background.Go(l.lead)
		n.follow(l.Term, l)
		return nil
	}
	if n.record.Resign(); err != nil {
		return fmt.Errorf("cannot take over the catalog: %w", err)
	}
	if last, err = n.record.Latest(n.ctx); err == nil {
		n.follow(last, nil)
	}
	return err
}

// claim returns nil if another node was first.
func (n *Node) claim(last Term, gone bool) (*leader, error) {
	// It may have died before the lease of its own predecessor ran out.
	if gone && last.Waits {
		if err := retry.Sleep(n.ctx, outwaitTime); err != nil {
			return nil, err
		}
	}
	if now, err := n.record.Latest(n.ctx); err != nil || now != last {
		return nil, err
	}
	l, err := n.newLeader(last, !gone)
	if err != nil {
		return nil, err
	}
	if won, err := n.record.Claim(n.ctx, last, l.Term); !won {
		l.end()
		l.transport.Close()
		return nil, err
	}
	return l, nil
}
