package serve

// This file sends the bytes of files that are still being written. Nothing is
// known of them yet, so their receivers check them against the published version.

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/internal/wire"
	"dyad/service/internal/store"
)

const (
	// lookEvery bounds the time between two looks at a draft.
	lookEvery = 100 * time.Millisecond
	// maxCompared bounds the blocks that one Early request has read to find one that differs.
	maxCompared = 64
)

var shrunk = answer{peer.Changing, "its writer has cut it short"}

// draft answers Tail and Early.
func (s *Server) draft(ctx context.Context, req *peer.Request, reply *dtl.Reply) answer {
	sp := s.store.Find(req.Namespace)
	if sp == nil {
		return missing
	} else if req.Op == peer.Early && req.Flags&peer.AsOwner == 0 {
		return s.relayEarly(ctx, sp, req, reply)
	} else if req.Op == peer.Early && s.store.NoChecksum {
		return busy
	}
	wake := make(mirror.Watcher, 1)
	for until, pauses := time.Now().Add(peer.HoldTime), retry.New(time.Millisecond, lookEvery); ; {
		last := time.Now().After(until) || ctx.Err() != nil
		g, a := openGrowing(sp, req.Name)
		if a == ok {
			a = s.sendGrowing(ctx, &g, req, reply, last)
		}
		if a == notYet {
			s.awaitGrowth(ctx, sp, &g, req, wake, pauses.Next())
		}
		if g.FD >= 0 {
			unix.Close(g.FD)
		}
		if (a == missing || a == busy) && req.Op == peer.Tail {
			// The caller will look in the catalog for how the draft has ended.
			if err := sp.Flush(ctx, sp.Queued()); err != nil {
				return failed(err)
			}
		}
		if a != notYet {
			return a
		}
	}
}

// openGrowing prefers a draft that is being written to one whose writer has failed.
func openGrowing(sp *store.Space, name string) (g store.Growing, a answer) {
	a = missing
	for _, d := range sp.DirsWith(name) {
		switch g, err := d.File(name).OpenGrowing(); {
		case errors.Is(err, store.ErrNoDraft):
		case errors.Is(err, store.ErrNotGrowing):
			a = busy
		case err != nil:
			a = failed(failure.Disk("read it there", err))
		case g.Failure != "":
			a = answer{peer.Broken, g.Failure}
		default:
			return g, ok
		}
	}
	return store.Growing{FD: -1}, a
}

// awaitGrowth wakes at once for a stream. Whole blocks come seldom, and are not worth a wake-up for each write.
func (s *Server) awaitGrowth(ctx context.Context, sp *store.Space, g *store.Growing, req *peer.Request, wake mirror.Watcher, pause time.Duration) {
	sp.Watch(req.Name, wake)
	defer sp.Unwatch(req.Name, wake)
	if req.Op == peer.Tail {
		defer s.writes.Arm(g.FD, wake)()
		if _, final, _ := disk.Written(g.FD, req.Offset); final > req.Offset || !g.BeingWritten() {
			return
		}
		pause = lookEvery
	}
	select {
	case <-wake:
	case <-time.After(pause):
	case <-ctx.Done():
	}
}

// sendGrowing answers notYet if there is nothing to send, unless this is the last look.
func (s *Server) sendGrowing(ctx context.Context, g *store.Growing, req *peer.Request, reply *dtl.Reply, last bool) answer {
	size, final, err := disk.Written(g.FD, req.Offset)
	switch {
	case err != nil:
		return failed(failure.Disk("read it there", err))
	case req.Op == peer.Tail && req.Version == 0 && req.Offset > 0 && !g.Appends:
		return busy
	case req.Op == peer.Tail && req.Version == 0:
		return sendSummed(reply, wire.AppendWord(nil, g.ID))
	case req.Op == peer.Tail && req.Version != g.ID:
		return missing
	case size < req.Offset:
		return shrunk
	case req.Op == peer.Early:
		return s.sendEarly(ctx, g, req, reply, final/checksum.Block*checksum.Block, last)
	case final == req.Offset && !last:
		return notYet
	}
	length := min(req.Length, final-req.Offset, peer.MaxRange)
	if peer.AppendSummed(reply, length, func(p []byte) error { return disk.ReadAt(g.FD, p, req.Offset) }) != nil {
		return shrunk
	}
	s.countServed(req.From, length)
	return sent
}

func sendSummed(reply *dtl.Reply, body []byte) answer {
	_ = peer.AppendSummed(reply, int64(len(body)), func(p []byte) error {
		copy(p, body)
		return nil
	})
	return sent
}

// sendEarly sends the first run of blocks before end that the caller's old version lacks.
func (s *Server) sendEarly(ctx context.Context, g *store.Growing, req *peer.Request, reply *dtl.Reply, end int64, last bool) answer {
	old, known := s.store.KnownSums(req.Version)
	if req.Version != 0 && !known {
		// Without its sums, the blocks that differ are known only once it is published.
		return busy
	} else if end <= req.Offset && !last {
		return notYet
	} else if end > req.Offset {
		// Nodes that have the same old version need the same blocks.
		if parent := s.parentOf(req, g.ID^req.Version, end+1); parent != "" {
			return answer{peer.Redirect, parent}
		}
	}
	var base checksum.List
	if g.Appends {
		base, _ = s.store.KnownSums(g.Base.Sum)
	}
	from, to, compared := req.Offset, req.Offset, 0
	for ; to < end && to-from+checksum.Block <= req.Length-fetch.EarlyHead && compared < maxCompared; to += checksum.Block {
		index, same := to/checksum.Block, false
		switch {
		case to+checksum.Block > old.Size:
		case to+checksum.Block <= base.Size:
			same = old.Has(base.At(index))
		default:
			b, err := s.store.Reader(g.FD, nil).Block(ctx, index)
			same, compared = err == nil && old.Has(b), compared+1
		}
		if same && to > from {
			break
		} else if same {
			from += checksum.Block
		}
	}
	s.sendBlocks(req, reply, g.FD, from, to)
	g.FD = -1
	return sent
}

// sendBlocks takes over fd, which may be -1 if there are none.
func (s *Server) sendBlocks(req *peer.Request, reply *dtl.Reply, fd int, from, to int64) {
	reply.Head = wire.AppendWord(peer.Head{Status: peer.OK, Length: fetch.EarlyHead + max(0, to-from)}.Append(reply.Head), uint64(from))
	if fd >= 0 {
		s.attachFile(req, reply, fd, from, to-from)
	}
}

// relayEarly passes on what this node has had of a draft.
func (s *Server) relayEarly(ctx context.Context, sp *store.Space, req *peer.Request, reply *dtl.Reply) answer {
	early := sp.EarlyOf(req.Name, req.Version)
	if early == nil {
		return missing
	}
	fd, from, to, err := early.OpenArrived(ctx, req.Offset, req.Length-fetch.EarlyHead, relayPatience)
	if err != nil {
		return missing
	}
	s.sendBlocks(req, reply, fd, from, to)
	return sent
}
