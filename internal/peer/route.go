package peer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"dyad/internal/settings"
)

const (
	// benchTime is how long a mode that failed is tried last.
	benchTime = time.Minute
	pingTime  = time.Second
)

// Route is one mode between this node and another, with a Link for each rail
// that both have.
type Route struct {
	Mode  string
	Links []Link
	// sharedMemory marks a route that auto chose for a node on this machine.
	sharedMemory bool
	benchedUntil atomic.Int64
	// proof is set for a fabric that nobody named.
	proof *proof
}

func (route *Route) bench() {
	if route.proof != nil {
		route.proof.revoke()
	} else {
		route.benchedUntil.Store(time.Now().Add(benchTime).UnixNano())
	}
}

// NoRouteError means that two nodes cannot exchange files as they were
// started, so that trying again is of no use.
type NoRouteError struct{ error }

// Refusal is an answer other than OK, as an error.
type Refusal struct{ Answer }

func (r Refusal) Error() string {
	return map[Status]string{Changing: "the file is being changed", Missing: "it no longer has the file",
		Busy: "it is still fetching the file"}[r.Status] + string(r.Text)
}

// LinkFailed tells a failure of the way to a peer from an answer that came.
func LinkFailed(err error) bool {
	return err != nil && !errors.As(err, new(Refusal)) && !errors.As(err, new(*SinkError)) && !errors.Is(err, ErrDamaged)
}

// Use calls work with the best route to node for about size bytes. If that
// route is broken it falls back, among modes or else the node's own, so work
// must be able to go on from where it was. One mode by name never falls back.
func (r *Router) Use(ctx context.Context, node string, modes settings.Modes, size int64, work func(*Route) error) error {
	if node == r.Node {
		return work(&Route{Mode: "local", Links: []Link{r.loopback()}})
	}
	k, routes, err := r.routesTo(ctx, node, modes)
	if err != nil {
		return err
	}
	if routes = rank(r.proven(ctx, node, routes), size); len(routes) == 0 {
		return fmt.Errorf("node %s shares only a fabric with this one, which has not worked yet", node)
	}
	for i, route := range routes {
		failure := work(route)
		if !LinkFailed(failure) {
			if failure == nil && size > 0 {
				r.inUse.Store(&route.Mode)
			}
			for _, broken := range routes[:i] {
				broken.bench()
				r.Transport.Log.Warn().Err(err).Str("peer", node).Msgf("mode %s failed; falling back to %s", broken.Mode, route.Mode)
			}
			return failure
		}
		if err == nil {
			err = fmt.Errorf("node %s over %s: %w", node, route.Mode, failure)
		}
		if again, refreshErr := r.refresh(context.WithoutCancel(ctx), node); ctx.Err() != nil || refreshErr != nil {
			return err
		} else if again != k {
			return r.Use(ctx, node, modes, size, work)
		}
		// Fall back only if the mode is at fault, and not the peer or the file.
		if i+1 == len(routes) || r.Ping(ctx, route) == nil {
			break
		}
		if !slices.ContainsFunc(routes[i+1:], func(next *Route) bool { return r.Ping(ctx, next) == nil }) {
			break
		}
	}
	return err
}

// sharedMemoryFrom is the size below which loopback TCP, which copies once less
// and wakes fewer threads, is far ahead of shared memory.
const sharedMemoryFrom = 64 << 20

func rank(routes []*Route, size int64) []*Route {
	if len(routes) <= 1 {
		return routes
	}
	now := time.Now().UnixNano()
	penalty := func(r *Route) int {
		switch {
		case r.benchedUntil.Load() > now:
			return 3
		case r.sharedMemory && size < sharedMemoryFrom:
			return 1
		case r.Mode == settings.FluxRPC && routes[0].sharedMemory:
			return 2
		}
		return 0
	}
	routes = slices.Clone(routes)
	slices.SortStableFunc(routes, func(a, b *Route) int { return penalty(a) - penalty(b) })
	return routes
}

// Ping moves and verifies enough bytes to take a route's bulk path.
func (r *Router) Ping(ctx context.Context, route *Route) error {
	return r.ping(ctx, route.Links[0], pingTime)
}

func (r *Router) ping(ctx context.Context, link Link, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, err := link.Read(ctx, Request{Op: Ping, From: r.Node}, make([]byte, MaxRange))
	return err
}

// Routes returns every way to a node that this node's own modes allow.
func (r *Router) Routes(ctx context.Context, node string) ([]*Route, error) {
	_, routes, err := r.routesTo(ctx, node, nil)
	return routes, err
}

func (r *Router) routesTo(ctx context.Context, node string, modes settings.Modes) (*known, []*Route, error) {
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
func (r *Router) negotiate(ctx context.Context, k *known, modes settings.Modes) (*known, []*Route, error) {
	if len(modes) == 0 {
		modes = r.Modes
	}
	var routes []*Route
	if len(modes) == 0 && k.card.Auto {
		routes = r.automatic(k.card, func(*running) bool { return true })
	} else if len(modes) == 0 {
		modes = strings.Split(k.card.modeNames(), ",")
	}
	var why error
	for _, mode := range modes {
		if why = r.Raise(ctx, mode); why != nil {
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
			routes = append(routes, r.automatic(k.card, func(up *running) bool { return up.Near && up.Mode == mode })...)
		}
		if offer, ok := k.card.find(mine.Mode); ok {
			routes = append(routes, r.pair(mine, offer, k.card))
		}
	}
	if len(routes) > 0 {
		return k, routes, nil
	}
	remedy := "start both with a mode in common, or with -m auto"
	if why != nil {
		remedy = why.Error()
	}
	return nil, nil, NoRouteError{fmt.Errorf("node %s wants mode %s, but node %s runs %s: %s", r.Node, modes, k.card.Node, k.card.modeNames(), remedy)}
}

// automatic pairs the wanted modes that both nodes run, best first.
func (r *Router) automatic(card Card, wanted func(*running) bool) (routes []*Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, mine := range r.running {
		for _, offer := range card.Offers {
			if !wanted(mine) || offer.Mode != mine.Mode || offer.Near != mine.Near {
				continue
			}
			route := r.pair(mine, offer, card)
			switch {
			case !mine.Near:
			case r.IsNear(card) && mine.Mode == settings.UCX:
				route.sharedMemory = true
			case !r.IsNear(card) && mine.Fabric && offer.Fabric:
				route.proof = new(proof)
			default:
				continue
			}
			routes = append(routes, route)
		}
	}
	return routes
}

func (r *Router) pair(mine *running, offer Offer, card Card) *Route {
	route := &Route{Mode: mine.Mode}
	for i := range min(len(mine.rails), len(offer.Rails)) {
		route.Links = append(route.Links, Link{mine.rails[i], r.key, offer.Rails[i], card.Run})
	}
	return route
}
