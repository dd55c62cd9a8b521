package serve

// This file passes on the blocks of partial copies, and keeps the register of who has what from the origin.

import (
	"slices"
	"sync"
	"time"

	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/peer"
	"dyad/service/internal/recent"
	"dyad/service/internal/store"
)

const (
	// registerMemory bounds the register, of which a key takes keyCost and each node under it nodeCost.
	registerMemory    = 64 << 20
	keyCost, nodeCost = 64, 24
)

// partial answers what a partial copy can, and else says that the version is missing.
func (s *Server) partial(p *store.Partial, req *peer.Request, reply *dtl.Reply) answer {
	index := req.Offset / checksum.Block
	switch {
	case req.Op == peer.Sums && p.List.Size > 0:
		return sendSums(req, reply, p.List)
	case req.Op == peer.Sums, req.Offset > p.Entry.Size, req.Op != peer.Range && req.Flags&peer.OneBlock == 0:
		return missing
	case req.Op == peer.Check && p.Covers(req.Offset, 1):
		return ok
	case req.Op == peer.Check:
		return missing
	}
	if arrived := p.Arriving(index); arrived != nil {
		select {
		case <-arrived:
		case <-time.After(relayPatience):
			// A node that reads the origin is worth a longer wait than one that asks the owner.
			if p.Entry.Owner == "" && p.Progress.Idle() < fetch.GiveUpTime {
				return answer{status: peer.Working}
			}
			return busy
		}
	}
	length := min(req.Length, checksum.Block, p.Entry.Size-req.Offset)
	if peer.AppendSummed(reply, length, func(body []byte) error { return p.ReadAt(body, req.Offset, false) }) != nil {
		return missing
	}
	s.countServed(req.From, length)
	return sent
}

// register arranges the nodes that want one thing from the origin in a tree, whose root reads it there.
type register struct {
	mu    sync.Mutex
	trees *recent.Cache[uint64, []string]
}

func newRegister() *register {
	return &register{trees: recent.New[uint64](registerMemory, func(nodes []string) int { return keyCost + nodeCost*len(nodes) })}
}

func (r *register) has(key uint64) bool {
	_, known := r.trees.Get(key)
	return known
}

// join returns the node to get the thing from, or nothing for the root.
func (r *register) join(key uint64, node string) (parent string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	nodes, _ := r.trees.Get(key)
	position := slices.Index(nodes, node)
	if position < 0 {
		position = len(nodes)
		r.trees.Put(key, append(nodes, node))
	}
	if position == 0 {
		return ""
	}
	return nodes[(position-1)/fanOut]
}
