package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"dyad/catalog"
)

// Card returns this node's card.
func (r *Router) Card() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	card := r.self
	for _, up := range r.running {
		card.Offers = append(card.Offers, up.Offer)
	}
	text, _ := json.Marshal(card)
	return text
}

// Announce puts this node's card in the roster. After Leave it does nothing.
func (r *Router) Announce(ctx context.Context) error {
	if err := r.lockCard(ctx); err != nil {
		return err
	}
	defer r.announcing.Release(1)
	if r.left {
		return nil
	}
	return r.Roster.Announce(ctx, r.Node, r.Card())
}

// Leave removes this node's card from the roster, unless a later run of the
// node's service has replaced it.
func (r *Router) Leave(ctx context.Context) error {
	if err := r.lockCard(ctx); err != nil {
		return err
	}
	defer r.announcing.Release(1)
	r.left = true
	text, err := r.Roster.Member(ctx, r.Node)
	if errors.Is(err, catalog.ErrNoMember) {
		return nil
	} else if err != nil {
		return err
	}
	if card, _ := ParseCard(text); card.Run != r.self.Run {
		return nil
	}
	return r.Roster.Announce(ctx, r.Node, nil)
}

// lockCard takes a free lock even if ctx has ended: a service that has used up
// its time to stop should still try to leave.
func (r *Router) lockCard(ctx context.Context) error {
	if r.announcing.TryAcquire(1) {
		return nil
	}
	return r.announcing.Acquire(ctx, 1)
}

// announceChange is Announce for a change that outlasts the request that caused it.
func (r *Router) announceChange() error {
	ctx, cancel := context.WithTimeout(r.ctx, r.Transport.Patience())
	defer cancel()
	return r.Announce(ctx)
}

// CheckAgreement fails if a living node of the group has other rules than this
// one. Each node checks after Announce, so of two that start at once, one sees the other.
func (r *Router) CheckAgreement(ctx context.Context) (err error) {
	cards, err := r.Members(ctx)
	if err != nil {
		return err
	}
	nodes := slices.DeleteFunc(Sorted(cards), func(node string) bool {
		return node == r.Node || cards[node].Posix == r.Posix && cards[node].Newest >= newestProtocol
	})
	living := make([]bool, len(nodes))
	r.askAll(ctx, nodes, Request{Op: Ping}, func(i int, _ Answer, err error) { living[i] = !IsDown(err) })
	switch i := slices.Index(living, true); {
	case i < 0:
		return nil
	case cards[nodes[i]].Newest < newestProtocol:
		return fmt.Errorf("node %s runs an older release, which cannot share the catalog: run `dyad stop`, and start one release on all nodes", nodes[i])
	case r.Posix:
		return fmt.Errorf("node %s was started without --posix (DYAD_POSIX): give it to all nodes of a group or to none, after `dyad stop`", nodes[i])
	default:
		return fmt.Errorf("node %s was started with --posix (DYAD_POSIX): give it to all nodes of a group or to none, after `dyad stop`", nodes[i])
	}
}

// IsDown reports whether a call failed because the node's service is not running.
func IsDown(err error) bool {
	return errors.Is(err, catalog.ErrNoMember) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOSYS)
}
