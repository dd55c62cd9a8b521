package serve

import (
	"context"

	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/proc"
	"dyad/service/internal/store"
)

// sendSmall adds a whole small file of this node's to a reply.
func (s *Server) sendSmall(ctx context.Context, f store.File, r ledger.Record, to string, reply *dtl.Reply) bool {
	get := peer.Request{Op: peer.Get, Flags: peer.AsOwner, Version: r.Version, Length: r.Size, From: to, Name: f.Name}
	return r.Size <= fetch.SmallFile && s.recordedFile(ctx, f, &get, reply) == sent
}

// bundle grants each lease before it looks at the file, so that a publish
// either sees the lease or is seen.
func (s *Server) bundle(ctx context.Context, req *peer.Request, reply *dtl.Reply) error {
	sp, now := s.store.Find(req.Namespace), proc.Uptime()
	return peer.AnswerBundle(req, reply, func(name string, version uint64) bool {
		if sp == nil || !mirror.ValidName(name) {
			return false
		}
		s.store.GrantLease(name, version, now)
		for _, d := range sp.DirsWith(name) {
			f := d.File(name)
			if r := f.Record(); r.Version == version {
				return s.sendSmall(ctx, f, r, req.From, reply)
			}
		}
		return false
	})
}
