package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/dtl"
	"dyad/internal/disk"
	"dyad/internal/peer"
)

const (
	// swarmFrom is the size from which asking the owner whom to fetch from
	// costs next to nothing.
	swarmFrom = 2 << 20
	// fanOut is the number of nodes that one node sends a file to.
	fanOut = 2
	// swarmTime is how long the owner remembers who fetched a version.
	swarmTime = 30 * time.Second
	// relayPatience is how long a request waits for bytes that are on their way.
	relayPatience = 500 * time.Millisecond
)

// swarms arrange the nodes that fetch one version in a tree, in their order
// of asking, so that the owner sends it only fanOut times.
type swarms struct {
	mu        sync.Mutex
	byVersion map[uint64]*swarm
	swept     time.Time
}

type swarm struct {
	nodes []string
	last  time.Time
}

// join returns the node to fetch from, or nothing for the owner.
func (s *swarms) join(version uint64, node string) (parent string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Sub(s.swept) > swarmTime {
		recent := map[uint64]*swarm{}
		for version, w := range s.byVersion {
			if now.Sub(w.last) < swarmTime {
				recent[version] = w
			}
		}
		s.byVersion, s.swept = recent, now
	}
	w := s.byVersion[version]
	if w == nil {
		w = &swarm{}
		s.byVersion[version] = w
	}
	position := slices.Index(w.nodes, node)
	if position < 0 {
		position, w.nodes = len(w.nodes), append(w.nodes, node)
	}
	if w.last = now; position < fanOut {
		return ""
	}
	return w.nodes[position/fanOut-1]
}

// relay passes on the part of a file that has arrived. It is not verified
// yet; the node that takes it verifies the whole for itself.
func (st *store) relay(ctx context.Context, f *flight, req *peer.Request, reply *dtl.Reply) peer.Status {
	if req.Op != peer.Get {
		return peer.Busy
	}
	st.mu.Lock()
	download, fd, err := f.download, -1, error(unix.EAGAIN)
	if download != nil {
		// A writable descriptor would keep the finished copy from being run.
		fd, err = disk.ReopenToRead(f.fd)
	}
	st.mu.Unlock()
	if err != nil {
		select {
		case <-f.done:
			return st.serveRecorded(req, reply)
		case <-time.After(relayPatience):
			return peer.Busy
		}
	}
	arrived := download.Await(ctx, req.Offset, relayPatience)
	if arrived <= req.Offset {
		unix.Close(fd)
		return peer.Busy
	}
	st.svc.sendFile(req, reply, fd, peer.Head{Status: peer.OK, Length: min(req.Length, arrived-req.Offset)})
	return served
}
