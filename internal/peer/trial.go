package peer

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"dyad/internal/settings"
)

const (
	// trialTime is how long a fabric may take to make its first transfer.
	trialTime = 15 * time.Second
	// A first fetch waits this long for the trial, and then goes ahead without
	// the fabric. RDMA has connections to set up and memory to register.
	tcpTrialWait, rdmaTrialWait = 50 * time.Millisecond, 2 * time.Second
)

// trial is what is known of a fabric between this node and one peer. Having
// the same kind of device does not mean that a cable joins the two.
type trial struct {
	mu sync.Mutex
	// working is the route with the rails that carried a transfer, or nil.
	working *Route
	// testing is closed when the test under way ends.
	testing   chan struct{}
	waitUntil time.Time
	nextTest  time.Time
}

// revoke is for a fabric that has failed. It is tested again after a while.
func (p *trial) revoke() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.working, p.nextTest = nil, time.Now().Add(demoteTime)
}

// usable returns routes without the fabrics that have yet to work, and starts
// their tests. The tests are pings, so that no program's request fails in one.
func (r *Router) usable(ctx context.Context, node string, routes []*Route) []*Route {
	if !slices.ContainsFunc(routes, func(route *Route) bool { return route.trial != nil }) {
		return routes
	}
	usable := make([]*Route, 0, len(routes))
	for _, route := range routes {
		if route.trial != nil && len(usable) == 0 {
			route = r.await(ctx, node, route)
		} else if route.trial != nil {
			continue // a better one works
		}
		if route != nil {
			usable = append(usable, route)
		}
	}
	return usable
}

// await returns the route with only the rails that have passed their test, or nil.
func (r *Router) await(ctx context.Context, node string, route *Route) *Route {
	p := route.trial
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.working != nil {
		return p.working
	}
	if p.testing == nil && time.Now().After(p.nextTest) {
		// Once a fabric has failed, with any peer, nobody waits for it again.
		if _, failed := r.failedFabrics.Load(route.Mode); !failed && p.nextTest.IsZero() {
			wait := rdmaTrialWait
			if route.Mode == settings.TCP {
				wait = tcpTrialWait
			}
			p.waitUntil = time.Now().Add(wait)
		}
		p.testing = make(chan struct{})
		if !r.spawn(func() { r.test(node, route) }) {
			close(p.testing)
		}
	}
	if testing, left := p.testing, time.Until(p.waitUntil); testing != nil && left > 0 {
		p.mu.Unlock()
		select {
		case <-testing:
		case <-time.After(left):
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return p.working
}

// test makes a transfer on each rail. Closing the Router ends it.
func (r *Router) test(node string, route *Route) {
	failures := make([]error, len(route.Links))
	var pings sync.WaitGroup
	for i, link := range route.Links {
		pings.Go(func() { failures[i] = r.ping(r.ctx, link, trialTime) })
	}
	pings.Wait()
	working := &Route{Mode: route.Mode, trial: route.trial}
	for i, link := range route.Links {
		if failures[i] == nil {
			working.Links = append(working.Links, link)
		}
	}
	if len(working.Links) == 0 {
		working = nil
		r.reportFabric(node, route.Mode, cmp.Or(failures...))
	}
	p := route.trial
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.testing)
	p.working, p.testing, p.nextTest = working, nil, time.Now().Add(demoteTime)
}

// reportFabric logs the first failure of a fabric, unless the peer is down.
func (r *Router) reportFabric(node, mode string, failure error) {
	ctx, cancel := context.WithTimeout(r.ctx, answerTime)
	defer cancel()
	if _, err := r.Control(ctx, node, &Request{Op: Ping}); err != nil {
		return
	}
	if _, logged := r.failedFabrics.LoadOrStore(mode, true); !logged {
		r.Transport.Log.Warn().Err(failure).Str("peer", node).
			Msgf("%s on the fast network does not reach the peer; going on over the ordinary one: see `dyad doctor`", mode)
	}
}
