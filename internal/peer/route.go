package peer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"dyad/internal/settings"
)

const (
	// demoteTime is how long a mode that failed is tried last.
	demoteTime = time.Minute
	pingTime   = time.Second
)

// Route is one mode between this node and another, with a Link for each rail
// that both have.
type Route struct {
	Mode  string
	Links []Link
	// sharedMemory marks a route that auto chose for a node on this machine.
	sharedMemory bool
	// failedAt is when the route last failed while another one worked.
	failedAt atomic.Pointer[time.Time]
	// trial is set for a fabric that nobody named.
	trial *trial
}

// demote makes a route that has failed the last choice for a while.
func (route *Route) demote() {
	if route.trial != nil {
		route.trial.revoke()
	} else {
		route.failedAt.Store(new(time.Now()))
	}
}

func (route *Route) demoted() bool {
	failedAt := route.failedAt.Load()
	return failedAt != nil && time.Since(*failedAt) < demoteTime
}

// NoRouteError means that two nodes cannot exchange files as they were
// started, so that trying again is of no use.
type NoRouteError struct{ error }

func (e NoRouteError) Unwrap() error { return e.error }

// Refusal is an answer other than OK, as an error.
type Refusal struct{ Answer }

func (r Refusal) Error() string {
	return map[Status]string{Changing: "the file is being changed", Missing: "it no longer has the file",
		Busy: "it is still fetching the file", Damaged: "its file does not match the checksum", Working: "it is still reading the file"}[r.Status] + string(r.Text)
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
	if routes = rank(r.usable(ctx, node, routes), size); len(routes) == 0 {
		return cmp.Or(ctx.Err(), fmt.Errorf("node %s shares only a fabric with this one, which has not worked yet", node))
	}
	for i, route := range routes {
		failure := work(route)
		if !LinkFailed(failure) {
			if failure == nil && size > 0 {
				r.inUse.Store(&route.Mode)
			}
			for _, broken := range routes[:i] {
				broken.demote()
				r.Transport.Log.Warn().Err(err).Str("peer", node).Msgf("mode %s failed; falling back to %s", broken.Mode, route.Mode)
			}
			return failure
		}
		if err == nil {
			err = fmt.Errorf("node %s over %s: %w", node, route.Mode, failure)
		}
		if ctx.Err() != nil {
			return err
		}
		if again, refreshErr := r.refresh(ctx, node); refreshErr != nil {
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

// rank orders routes for a transfer of about size bytes, best first.
func rank(routes []*Route, size int64) []*Route {
	if len(routes) <= 1 {
		return routes
	}
	penalty := func(r *Route) int {
		switch {
		case r.demoted():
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
