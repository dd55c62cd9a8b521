package serve

import (
	"slices"
	"sync"
	"time"

	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/peer"
	"dyad/service/internal/recent"
	"dyad/service/internal/store"
)

const (
	// fanOut is the number of nodes that one node sends a file to. A file of one
	// block cannot be passed on before it is whole, so its tree is flatter.
	fanOut, smallFanOut = 2, 4
	// treeTime is how long the owner remembers who fetched a version, and maxTrees for how many.
	treeTime = 30 * time.Second
	maxTrees = 8192
	// relayPatience is how long a request waits for bytes that are on their way.
	relayPatience = 500 * time.Millisecond
)

// relayTrees arrange the nodes that fetch one thing in a tree, in their order
// of asking, so that the owner sends it only a few times.
type relayTrees struct {
	mu    sync.Mutex
	trees *recent.Cache[uint64, *relayTree]
}

type relayTree struct {
	nodes []string
	last  time.Time
}

func newRelayTrees() *relayTrees {
	return &relayTrees{trees: recent.New[uint64](maxTrees, recent.One[*relayTree])}
}

// join returns the node to fetch a version or a draft from, or nothing for the owner.
func (r *relayTrees) join(what uint64, node string, fanOut int) (parent string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tree := r.trees.Obtain(what, func() *relayTree { return &relayTree{} })
	if time.Since(tree.last) > treeTime {
		tree.nodes = nil
	}
	tree.last = time.Now()
	position := slices.Index(tree.nodes, node)
	if position < 0 {
		position, tree.nodes = len(tree.nodes), append(tree.nodes, node)
	}
	if position < fanOut {
		return ""
	}
	return tree.nodes[position/fanOut-1]
}

// parentOf is join for a request that may be redirected.
func (s *Server) parentOf(req *peer.Request, what uint64, size int64) string {
	if req.Flags&peer.MayRedirect == 0 || req.From == s.store.Node {
		return ""
	} else if req.Flags&peer.OneBlock != 0 {
		// Only those who have asked for this block have it.
		return s.relays.join(checksum.BlockSum{Index: req.Offset, Hash: what}.Share(), req.From, fanOut)
	} else if size <= checksum.Block {
		return s.relays.join(what, req.From, smallFanOut)
	}
	return s.relays.join(what, req.From, fanOut)
}

// relay passes on the part of a file that has arrived. It answers notYet once
// the transfer has ended, and the ledger knows what there is.
func (s *Server) relay(t *store.Transfer, req *peer.Request, reply *dtl.Reply) answer {
	t.Wanted.Mark()
	switch fetching := t.Relayed(); {
	case req.Op != peer.Get && req.Op != peer.Sums:
		return busy
	case fetching == nil || fetching.Entry().Size <= checksum.Block:
		select {
		case <-t.Done():
		case <-time.After(relayPatience):
		}
	case req.Op == peer.Sums:
		if list, ok := fetching.AwaitSums(t.Done(), relayPatience); ok {
			return sendSums(req, reply, list)
		}
	default:
		if fd, end := fetching.OpenArrived(t.Done(), req.Offset, relayPatience); fd >= 0 {
			s.sendFile(req, reply, fd, peer.Head{Status: peer.OK, Length: min(req.Length, end-req.Offset)})
			return sent
		}
	}
	select {
	case <-t.Done():
		return notYet
	default:
		return busy
	}
}
