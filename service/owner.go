package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"dyad/internal/mirror"
	"dyad/internal/peer"
)

const (
	// checkTime is how long an owner gets before the catalog is asked instead.
	checkTime = time.Second
	// Fetches from one node at once. Each size has slots of its own, so that
	// neither large files nor a frozen peer hold up other fetches.
	smallSlots = 64
	largeSlots = 8
	largeFrom  = 1 << 20
)

// peerState is what the service keeps for each node that it fetches from.
type peerState struct {
	small, large chan struct{}
	// silentUntil spares cached opens the wait for an owner that is down.
	silentUntil atomic.Int64
}

type peerStates struct{ byNode sync.Map }

func (p *peerStates) of(node string) *peerState {
	state, ok := p.byNode.Load(node)
	if !ok {
		state, _ = p.byNode.LoadOrStore(node, &peerState{small: make(chan struct{}, smallSlots), large: make(chan struct{}, largeSlots)})
	}
	return state.(*peerState)
}

func (p *peerState) slots(size int64) chan struct{} {
	if size > largeFrom {
		return p.large
	}
	return p.small
}

// verdict is an owner's word on a version.
type verdict uint8

const (
	// doubted: only the catalog can tell whether it is the newest.
	doubted verdict = iota
	current
	// changing: it is the newest, but the owner no longer has its bytes.
	changing
)

func (p *program) request(op peer.Op, e mirror.Entry) peer.Request {
	return peer.Request{Op: op, Version: e.Version, From: p.svc.Node, Namespace: p.space.Namespace, Name: e.Name}
}

// askOwner confirms an entry of the mirror without loading the catalog.
func (p *program) askOwner(e mirror.Entry) verdict {
	state := p.svc.peers.of(e.Owner)
	if state.silentUntil.Load() > time.Now().UnixNano() {
		return doubted
	}
	switch answer, err := p.check(e.Owner, e, peer.AsOwner); {
	case err != nil:
		state.silentUntil.Store(time.Now().Add(stallTime).UnixNano())
	case answer.Status == peer.OK:
		return current
	case answer.Status == peer.Changing:
		return changing
	}
	return doubted
}

func (p *program) check(node string, e mirror.Entry, flags peer.Flags) (answer peer.Answer, err error) {
	ctx, cancel := context.WithTimeout(p.svc.ctx, checkTime)
	defer cancel()
	req := p.request(peer.Check, e)
	req.Flags = flags
	err = p.svc.router.Use(ctx, node, p.Modes, 0, func(route *peer.Route) (err error) {
		answer, err = route.Links[0].Call(ctx, &req, nil)
		return err
	})
	return answer, err
}
