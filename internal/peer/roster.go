package peer

import (
	"context"
	"encoding/json"
	"errors"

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

// Announce puts this node's card in the roster.
func (r *Router) Announce(ctx context.Context) error { return r.Roster.Announce(ctx, r.Node, r.Card()) }

// Leave removes this node's card from the roster, unless a later run of the
// node's service has replaced it.
func (r *Router) Leave(ctx context.Context) error {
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
