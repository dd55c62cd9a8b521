package peer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"dyad/catalog"
	"dyad/dtl"
)

// knownPeer is one card of a peer, and what has been worked out from it.
type knownPeer struct {
	node   string
	card   Card
	routes map[string][]*Route // by the modes asked for, under Router.mu
	// suspect says that a connection to the peer has broken since its card was read.
	suspect atomic.Bool
	activity
	// timer starts checkWhileSilent.
	timer *time.Timer
}

// peer returns what is known of a node, from the roster if need be.
func (r *Router) peer(ctx context.Context, node string) (*knownPeer, error) {
	r.mu.Lock()
	k := r.peers[node]
	r.mu.Unlock()
	if k != nil && !k.suspect.Load() {
		return k, nil
	}
	fresh, err := r.refresh(ctx, node)
	if k != nil && err != nil && !errors.Is(err, catalog.ErrNoMember) {
		fresh, err = k, nil // the old card may well be right
	}
	if k != nil {
		k.suspect.Store(false)
	}
	return fresh, err
}

// lost has a peer's card read again before the next call. Connecting to a dead
// address can be slow, and with UCX costs a socket.
func (r *Router) lost(addr string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range r.peers {
		if offersAddress(k.card.Offers, addr) {
			k.suspect.Store(true)
		}
	}
}

func offersAddress(offers []Offer, addr string) bool {
	return slices.ContainsFunc(offers, func(o Offer) bool { return slices.Contains(o.Rails, addr) })
}

// refresh reads a peer's card again. The result is the same value as before
// unless the peer has changed.
func (r *Router) refresh(ctx context.Context, node string) (*knownPeer, error) {
	text, err := r.Roster.Member(ctx, node)
	if errors.Is(err, catalog.ErrNoMember) {
		r.dropPeers(func(name string) bool { return name == node })
	}
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", node, err)
	}
	return r.learn(node, text)
}

// learn takes note of a peer's card, unless a later one of that run is known.
func (r *Router) learn(node string, text []byte) (*knownPeer, error) {
	card, err := ParseCard(text)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.peers[node]
	if old != nil && old.card.Run == card.Run && old.card.Revision >= card.Revision {
		return old, nil
	}
	k := &knownPeer{node: node, card: card, routes: map[string][]*Route{}}
	k.timer = time.AfterFunc(time.Hour, func() { r.spawn(func() { r.checkWhileSilent(k) }) })
	k.timer.Stop()
	if old != nil {
		r.forgetAddresses(old, k)
	}
	r.peers[node] = k
	return k, nil
}

// dropPeers forgets the peers that have left the roster.
func (r *Router) dropPeers(left func(node string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, k := range r.peers {
		if left(node) {
			r.forgetAddresses(k, nil)
			delete(r.peers, node)
		}
	}
}

// forgetAddresses has the transports release the addresses of old that its
// successor, which may be nil, does not go on using. The caller holds mu.
func (r *Router) forgetAddresses(old, successor *knownPeer) {
	var kept []Offer
	if successor != nil && successor.card.Run == old.card.Run {
		kept = successor.card.Offers
	} else {
		dtl.Forget(r.control, old.card.Control)
	}
	for _, offer := range old.card.Offers {
		for _, addr := range offer.Rails {
			if !offersAddress(kept, addr) {
				r.forgetAddress(offer.Mode, addr)
			}
		}
	}
}

func (r *Router) forgetAddress(mode, addr string) {
	for _, up := range r.running {
		if up.Mode == mode {
			for _, rail := range up.rails {
				dtl.Forget(rail, addr)
			}
		}
	}
}

// Members returns the cards of the group's nodes, by name. A card that cannot
// be read is empty.
func (r *Router) Members(ctx context.Context) (map[string]Card, error) {
	texts, err := r.Roster.Members(ctx)
	if err == nil {
		r.dropPeers(func(node string) bool { return texts[node] == nil })
	}
	cards := map[string]Card{}
	for node, text := range texts {
		if k, err := r.learn(node, text); err == nil {
			cards[node] = k.card
		} else {
			cards[node] = Card{}
		}
	}
	return cards, err
}
