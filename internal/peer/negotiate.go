package peer

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"dyad/internal/settings"
)

// Routes returns every way to a node that this node's own modes allow.
func (r *Router) Routes(ctx context.Context, node string) ([]*Route, error) {
	_, routes, err := r.routesTo(ctx, node, nil)
	return routes, err
}

func (r *Router) routesTo(ctx context.Context, node string, modes settings.Modes) (*knownPeer, []*Route, error) {
	k, err := r.peer(ctx, node)
	if err != nil {
		return nil, nil, err
	}
	key := strings.Join(modes, ",")
	r.mu.Lock()
	routes := k.routes[key]
	r.mu.Unlock()
	if routes != nil {
		return k, routes, nil
	}
	if k, err = r.refresh(ctx, node); err != nil {
		return nil, nil, err
	}
	if k, routes, err = r.negotiate(ctx, k, modes); err == nil {
		r.mu.Lock()
		k.routes[key] = routes
		r.mu.Unlock()
	}
	return k, routes, err
}

// negotiate finds the modes in common, having either side bring one up if it can.
func (r *Router) negotiate(ctx context.Context, k *knownPeer, modes settings.Modes) (*knownPeer, []*Route, error) {
	if len(modes) == 0 {
		modes = r.Modes
	}
	var routes []*Route
	if len(modes) == 0 && k.card.Auto {
		routes = r.automatic(k, func(*running) bool { return true })
	} else if len(modes) == 0 {
		modes = strings.Split(k.card.modeNames(), ",")
	}
	var why error
	for _, mode := range modes {
		if why = r.Raise(ctx, mode); ctx.Err() != nil {
			return nil, nil, ctx.Err()
		} else if why != nil {
			continue
		}
		mine := r.find(mode)
		if offer, ok := k.card.find(mine.Mode); k.card.Auto && (!ok || offer.Near != mine.Near) {
			answer, err := r.Control(ctx, k.card.Node, &Request{Op: Raise, Name: mine.Mode})
			if err != nil {
				return nil, nil, fmt.Errorf("node %s: %w", k.card.Node, err)
			}
			if why = answer.Err(); why != nil {
				continue
			}
			if k, err = r.learn(k.card.Node, answer.Text); err != nil {
				return nil, nil, err
			}
		}
		if mode == settings.TCP {
			routes = append(routes, r.automatic(k, func(up *running) bool { return up.Near && up.Mode == mode })...)
		}
		if offer, ok := k.card.find(mine.Mode); ok {
			routes = append(routes, r.pair(mine, offer, k))
		}
	}
	if len(routes) > 0 {
		return k, routes, nil
	}
	if why == nil {
		why = errors.New("start both with a mode in common, or with -m auto")
	}
	return nil, nil, NoRouteError{fmt.Errorf("node %s wants mode %s, but node %s runs %s: %w", r.Node, modes, k.card.Node, k.card.modeNames(), why)}
}

// automatic pairs the wanted modes that both nodes run, best first.
func (r *Router) automatic(k *knownPeer, wanted func(*running) bool) (routes []*Route) {
	card := k.card
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, mine := range r.running {
		for _, offer := range card.Offers {
			if !wanted(mine) || offer.Mode != mine.Mode || offer.Near != mine.Near {
				continue
			}
			route := r.pair(mine, offer, k)
			switch {
			case !mine.Near:
			case r.IsNear(card) && mine.Mode == settings.UCX:
				route.sharedMemory = true
			case !r.IsNear(card) && mine.Fabric && offer.Fabric:
				route.trial = new(trial)
			default:
				continue
			}
			routes = append(routes, route)
		}
	}
	return routes
}

func (r *Router) pair(mine *running, offer Offer, k *knownPeer) *Route {
	route := &Route{Mode: mine.Mode}
	for i := range min(len(mine.rails), len(offer.Rails)) {
		route.Links = append(route.Links, r.link(mine.rails[i], offer.Rails[i], k))
	}
	return route
}
