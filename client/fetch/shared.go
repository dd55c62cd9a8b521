package fetch

// A listing of the origin, or a block of a file there, has no owner and no entry
// in the catalog. The group's first node keeps a register of who has asked for
// each, and names one of those to the next. Whoever is named none reads the origin.

import (
	"context"
	"maps"
	"sync"
	"time"

	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/settings"
)

const (
	// registrarTime is how long the choice of the node with the register stands.
	registrarTime = 10 * time.Second
	// sharedPatience ends the wait of nodes that two registers have sent to one another.
	sharedPatience = 10 * time.Minute
)

// registrar is the choice of the node that keeps the register.
type registrar struct {
	mu     sync.Mutex
	node   string
	chosen time.Time
	// silent holds when nodes last failed to answer.
	silent map[string]time.Time
}

func (r *registrar) choose(ctx context.Context, router *peer.Router) string {
	r.mu.Lock()
	node, fresh := r.node, time.Since(r.chosen) < registrarTime
	r.mu.Unlock()
	if fresh {
		return node
	}
	cards, _ := router.Members(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.silent, func(_ string, at time.Time) bool { return time.Since(at) > registrarTime })
	maps.DeleteFunc(cards, func(node string, _ peer.Card) bool { return !r.silent[node].IsZero() })
	r.node, r.chosen = append(peer.Sorted(cards), router.Node)[0], time.Now()
	return r.node
}

func (r *registrar) passOver(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.silent == nil {
		r.silent = map[string]time.Time{}
	}
	if r.silent[node] = time.Now(); r.node == node {
		r.chosen = time.Time{}
	}
}

func (r *registrar) isSilent(node string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.silent[node]) < registrarTime
}

// Join enters this node in the register under a key, and returns the node to get
// the thing from, or nothing if this one is to read it from the origin.
func (f *Fetcher) Join(ctx context.Context, key uint64) (source string) {
	source, _ = f.join(ctx, key, 0)
	return source
}

func (f *Fetcher) join(ctx context.Context, key uint64, flags peer.Flags) (source string, entered bool) {
	asking, cancel := context.WithTimeout(ctx, StallTime)
	defer cancel()
	node := f.registrar.choose(asking, f.Router)
	answer, err := f.Router.Control(asking, node, &peer.Request{Op: peer.Join, Flags: flags, Version: key, ID: request.ID(ctx)})
	if err != nil && ctx.Err() == nil {
		f.registrar.passOver(node)
	} else if err == nil && answer.Status == peer.Redirect && !f.registrar.isSilent(string(answer.Text)) {
		return string(answer.Text), true
	}
	return "", err == nil && answer.Status != peer.Missing
}

// Shared returns the checked body of the answer of a node that Join has named,
// and waits for as long as that node is getting it.
func (f *Fetcher) Shared(ctx context.Context, node string, req peer.Request, modes settings.Modes, progress *request.Progress) (body []byte, err error) {
	req.From, req.ID = f.Router.Node, request.ID(ctx)
	for began := time.Now(); ; progress.Mark() {
		var status peer.Status
		err = f.Router.Use(ctx, node, modes, req.Length, func(route *peer.Route) (err error) {
			body, err = route.Links[0].Summed(ctx, &req)
			status = statusOf(err)
			return err
		})
		if err != nil && status == 0 && ctx.Err() == nil {
			f.registrar.passOver(node)
		}
		if status != peer.Working || time.Since(began) > sharedPatience {
			return body, err
		}
	}
}
