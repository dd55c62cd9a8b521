package serve

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"dyad/dtl"
	"dyad/internal/peer"
	"dyad/service/internal/store"
)

const (
	// fanOut is the number of nodes that one node sends a file to.
	fanOut = 2
	// treeTime is how long the owner remembers who fetched a version.
	treeTime = 30 * time.Second
	// relayPatience is how long a request waits for bytes that are on their way.
	relayPatience = 500 * time.Millisecond
)

// relayTrees arrange the nodes that fetch one version in a tree, in their order
// of asking, so that the owner sends it only fanOut times.
type relayTrees struct {
	mu        sync.Mutex
	byVersion map[uint64]*relayTree
	swept     time.Time
}

type relayTree struct {
	nodes []string
	last  time.Time
}

// join returns the node to fetch from, or nothing for the owner.
func (r *relayTrees) join(version uint64, node string) (parent string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if r.byVersion == nil {
		r.byVersion = map[uint64]*relayTree{}
	}
	if now.Sub(r.swept) > treeTime {
		maps.DeleteFunc(r.byVersion, func(_ uint64, tree *relayTree) bool { return now.Sub(tree.last) > treeTime })
		r.swept = now
	}
	tree := r.byVersion[version]
	if tree == nil {
		tree = &relayTree{}
		r.byVersion[version] = tree
	}
	tree.last = now
	position := slices.Index(tree.nodes, node)
	if position < 0 {
		position, tree.nodes = len(tree.nodes), append(tree.nodes, node)
	}
	if position < fanOut {
		return ""
	}
	return tree.nodes[position/fanOut-1]
}

// relay passes on the part of a file that has arrived. It is not verified
// yet; the node that takes it verifies the whole for itself.
func (s *Server) relay(ctx context.Context, t *store.Transfer, req *peer.Request, reply *dtl.Reply) answer {
	busy := answer{status: peer.Busy}
	if req.Op != peer.Get {
		return busy
	}
	if fd, arrived := t.OpenArrived(ctx, req.Offset, relayPatience); fd >= 0 {
		s.sendFile(req, reply, fd, peer.Head{Status: peer.OK, Length: min(req.Length, arrived-req.Offset)})
		return sent
	}
	select {
	case <-t.Done():
		return s.recordedFile(t.File, req, reply)
	default:
		return busy
	}
}
