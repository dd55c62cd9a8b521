package serve

import (
	"time"

	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/service/internal/store"
)

// sendSmall adds a whole small file of this node's to a reply.
func (s *Server) sendSmall(f store.File, r ledger.Record, to string, reply *dtl.Reply) bool {
	get := peer.Request{Op: peer.Get, Flags: peer.AsOwner, Version: r.Version, Length: r.Size, From: to, Name: f.Name}
	return r.Size <= fetch.SmallFile && s.recordedFile(f, &get, reply) == sent
}

// bundle grants each lease before it looks at the file, so that a publish
// either sees the lease or is seen.
func (s *Server) bundle(req *peer.Request, reply *dtl.Reply) error {
	sp, now := s.store.Find(req.Namespace), store.Uptime()
	return peer.AnswerBundle(req, reply, func(name string, version uint64) bool {
		if sp == nil || !mirror.ValidName(name) {
			return false
		}
		s.store.GrantLease(name, version, now)
		for _, d := range sp.DirsWith(name) {
			f := d.File(name)
			if r := f.Record(); r.Version == version {
				return s.sendSmall(f, r, req.From, reply)
			}
		}
		return false
	})
}

// expect hands a small file over as soon as this node publishes it.
func (s *Server) expect(req *peer.Request, reply *dtl.Reply) answer {
	sp := s.store.Find(req.Namespace)
	if sp == nil || !mirror.ValidName(req.Name) {
		return missing
	}
	published, stop := sp.Expect(req.Name)
	defer stop()
	if s.handOver(sp, req, reply) {
		return sent
	}
	select {
	case <-published:
		if s.handOver(sp, req, reply) {
			return sent
		}
	case <-time.After(fetch.ExpectTime):
	}
	return missing
}

func mayBeRefused(f store.File) bool {
	l := f.Lock()
	defer l.Unlock()
	return l.IsProposed()
}

func (s *Server) handOver(sp *store.Space, req *peer.Request, reply *dtl.Reply) bool {
	for _, d := range sp.DirsWith(req.Name) {
		f := d.File(req.Name)
		r := f.Record()
		if r.State != ledger.Original || r.Version <= req.Version || !r.Stamp().IsRegular() || mayBeRefused(f) {
			continue
		}
		e, _ := f.Entry(r)
		if peer.AnswerExpect(reply, e.Append(mirror.StartBatch(nil, e.Owner)), func() bool { return s.sendSmall(f, r, req.From, reply) }) {
			return true
		}
	}
	return false
}
