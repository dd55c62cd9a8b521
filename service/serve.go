package service

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/dtl"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/settings"
)

const (
	// inlineUpTo is the size up to which a file is read, and found unchanged,
	// before any of it is sent.
	inlineUpTo = 32 << 10
	// recheckTime is how long a peer waits for a look at a file that has changed.
	recheckTime = 200 * time.Millisecond
)

// servePeer answers another node, which has proven itself.
func (s *Service) servePeer(ctx context.Context, message []byte, reply *dtl.Reply) error {
	req, err := peer.ParseRequest(message)
	if err != nil {
		return err
	}
	status, text := peer.OK, ""
	switch req.Op {
	case peer.Check, peer.Get, peer.Range:
		if !mirror.ValidName(req.Name) || req.Op == peer.Range && req.Length > peer.MaxRange {
			return fmt.Errorf("the bad name %q, or too long a range of it", req.Name)
		}
		if status, text = s.serveFile(ctx, &req, reply); status == served {
			return nil
		}
	case peer.Bundle:
		return s.serveBundle(&req, reply)
	case peer.Expect:
		if s.serveExpected(&req, reply) {
			return nil
		}
		status = peer.Missing
	case peer.Report:
		row, _ := json.Marshal(s.status())
		text = string(row)
	case peer.Stop:
		// The answer must get out first.
		s.later(20*time.Millisecond, s.askStop)
	case peer.Raise:
		if err := s.raise(ctx, req.Name); err != nil {
			status, text = peer.Failed, err.Error()
		} else {
			text = string(s.router.Card())
		}
	case peer.Running:
		if !s.taskRunning(req.Version) {
			status = peer.Missing
		}
	case peer.Ping:
		return peer.AnswerPing(req, reply)
	}
	reply.Head = peer.AppendText(reply.Head, status, text)
	return nil
}

func (s *Service) raise(ctx context.Context, mode string) error {
	modes, err := settings.ParseModes(mode, "")
	if err != nil {
		return err
	}
	return s.router.Admit(ctx, modes)
}

// served is the status of a request whose reply has been filled in.
const served peer.Status = 0

// serveFile serves only what the ledger has under that name and version.
func (s *Service) serveFile(ctx context.Context, req *peer.Request, reply *dtl.Reply) (peer.Status, string) {
	sp := s.findSpace(req.Namespace)
	if sp == nil {
		return peer.Missing, ""
	}
	status := peer.Missing
	for _, st := range sp.allStores() {
		if status = st.serve(ctx, req, reply); status != peer.Missing {
			break
		}
	}
	if status == peer.OK && req.Flags&peer.MayRedirect != 0 && req.From != s.Node {
		if parent := s.swarms.join(req.Version, req.From); parent != "" {
			return peer.Redirect, parent
		}
	}
	return status, ""
}

func (st *store) serve(ctx context.Context, req *peer.Request, reply *dtl.Reply) peer.Status {
	if f := st.flight(req.Name); f != nil && f.version == req.Version && req.Flags&peer.AsOwner == 0 && req.From != st.svc.Node {
		return st.relay(ctx, f, req, reply)
	}
	status := st.serveRecorded(req, reply)
	if r := st.Get(req.Name); status != peer.Changing || r.Flags&(ledger.Begun|ledger.Held) != 0 {
		return status
	}
	// No program has told of a change. A large file takes long to hash.
	checked := make(chan struct{})
	st.svc.spawn(func() {
		defer close(checked)
		st.recheck(req.Name)
		_ = st.space.commit(false)
	})
	select {
	case <-checked:
		return st.serveRecorded(req, reply)
	case <-time.After(recheckTime):
		return status
	}
}

func (st *store) serveRecorded(req *peer.Request, reply *dtl.Reply) peer.Status {
	r := st.Get(req.Name)
	if r.Version != req.Version || r.State == ledger.Unpublished || r.State == ledger.Withdrawn ||
		req.Flags&peer.AsOwner != 0 && (!r.Owned() || st.outdone(req.Name, r.Version)) {
		return peer.Missing
	}
	changed := peer.Missing
	if r.Owned() {
		changed = peer.Changing
	}
	if st.mayHaveChanged(req, r) {
		return changed
	}
	if req.Op == peer.Check {
		if stamp, _ := disk.Lstat(st.path(req.Name)); !r.Matches(stamp) {
			return changed
		}
		return peer.OK
	}
	fd, stamp, err := disk.OpenToRead(st.path(req.Name))
	if err != nil {
		return changed
	}
	if !r.Matches(stamp) || !stamp.IsRegular() {
		unix.Close(fd)
		return changed
	}
	head := peer.Head{Status: peer.OK, Length: max(0, min(req.Length, r.Size-req.Offset))}
	readUnchanged := func(p []byte) error {
		err := disk.ReadAt(fd, p, req.Offset)
		if now, _ := disk.Fstat(fd); now != stamp || st.mayHaveChanged(req, st.Get(req.Name)) {
			return errChanging
		}
		return err
	}
	switch {
	case req.Op == peer.Get && r.Size > inlineUpTo:
	case head.Length > inlineUpTo:
		// Sending from the file saves a copy, and the sum shows any later change.
		if head.Sum, err = sumRange(head.Length, readUnchanged); err != nil {
			unix.Close(fd)
			return changed
		}
	default:
		defer unix.Close(fd)
		if peer.AppendSummed(reply, head.Length, readUnchanged) != nil {
			return changed
		}
		st.svc.countServed(req, head.Length)
		return served
	}
	st.svc.sendFile(req, reply, fd, head)
	return served
}

func sumRange(length int64, fill func([]byte) error) (uint64, error) {
	buffer := rangeBuffers.Get().(*[peer.MaxRange]byte)
	defer rangeBuffers.Put(buffer)
	err := fill(buffer[:length])
	return xxh3.Hash(buffer[:length]), err
}

// outdone reports whether this node has published the name again, or
// withdrawn it, from another directory.
func (st *store) outdone(name string, version uint64) bool {
	for _, other := range st.space.allStores() {
		if other != st {
			if r := other.Get(name); r.Version > version && (r.Owned() || r.State == ledger.Withdrawn) {
				return true
			}
		}
	}
	return false
}

// mayHaveChanged covers the changes that a stamp cannot show. Writes through
// a mapping are left to the checksum where there is one.
func (st *store) mayHaveChanged(req *peer.Request, r ledger.Record) bool {
	if r.Flags&(ledger.Begun|ledger.Held) == 0 {
		return false
	}
	d := st.draft(req.Name)
	return d != nil && (d.truncated.Load() || d.mapped.Load() && (req.Op != peer.Get || r.Flags&ledger.Summed == 0))
}

func (s *Service) sendFile(req *peer.Request, reply *dtl.Reply, fd int, head peer.Head) {
	reply.Head = head.Append(reply.Head)
	reply.FD, reply.Offset, reply.Length = fd, req.Offset, head.Length
	// The reader may look at the counter before the transport has finished.
	s.countServed(req, head.Length)
	from := *req
	reply.Done = func(sent int64) {
		unix.Close(fd)
		s.countServed(&from, sent-head.Length)
	}
}

func (s *Service) countServed(req *peer.Request, bytes int64) {
	if req.From != s.Node {
		s.metrics.bytesServed.Add(bytes)
	}
}
