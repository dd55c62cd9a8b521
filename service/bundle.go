package service

import (
	"context"

	"dyad/dtl"
	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

// bundleSize returns how many of the first entries can travel in one reply.
func (c call) bundleSize(entries []mirror.Entry) (n int) {
	var bytes, names int64
	for _, e := range entries[:min(len(entries), peer.MaxBundle)] {
		bytes, names = bytes+e.Size, names+int64(len(e.Name))
		if e.Size > inlineUpTo || e.Owner != entries[0].Owner || bytes > peer.MaxRange || names > dtl.MaxRequest/2 {
			break
		}
		n++
	}
	return n
}

// fetchBundle fetches small files of one owner in one exchange, with leases.
func (c call) fetchBundle(st *store, entries []mirror.Entry) {
	var wanted []mirror.Entry
	var flights []*flight
	req := c.request(peer.Bundle, mirror.Entry{})
	for _, e := range entries {
		if f, leads := st.board(e.Name, e.Version); leads {
			wanted, flights, req.Name = append(wanted, e), append(flights, f), req.Name+peer.BundleItem(e.Name, e.Version)
		}
	}
	// A program that has caught up is woken once, and not for each file.
	defer func() {
		for i, f := range flights {
			st.land(wanted[i].Name, f)
		}
	}()
	if len(wanted) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(c.svc.ctx, checkTime)
	defer cancel()
	asked := uptime()
	var answer peer.Answer
	err := c.svc.router.Use(ctx, wanted[0].Owner, c.Modes, 1, func(route *peer.Route) (err error) {
		answer, err = route.Links[0].Call(ctx, &req, nil)
		return err
	})
	if err != nil || answer.Status != peer.OK {
		return
	}
	_ = peer.EachInBundle(answer.Text, len(wanted), func(i int, body []byte) {
		if t, _ := c.target(st.path(wanted[i].Name)); t.store == st && c.store(t, wanted[i], body) == nil {
			c.svc.leased.grant(wanted[i].Version, asked)
		}
	})
}

// store installs a small file from memory, where there is none yet.
func (c call) store(t target, e mirror.Entry, body []byte) error {
	if int64(len(body)) != e.Size || e.Flags&mirror.Summed != 0 && checksum.Bytes(body) != e.Sum {
		c.svc.metrics.checksumFailures.Add(1)
		return peer.ErrDamaged
	}
	if e.Owner != c.svc.Node {
		c.svc.metrics.bytesFetched.Add(e.Size)
	}
	stage, err := c.newStage(t, e)
	if err != nil {
		return err
	}
	defer stage.close()
	stage.onlyIfVacant = true
	if err = disk.WriteAt(stage.FD, body, 0); err == nil {
		err = stage.install(ledger.Copy)
	}
	if err == nil {
		c.svc.metrics.filesFetched.Add(1)
	}
	return err
}

// serveBundle grants each lease before it looks at the file, so that a
// publish either sees the lease or is seen.
func (s *Service) serveBundle(req *peer.Request, reply *dtl.Reply) error {
	sp, now := s.findSpace(req.Namespace), uptime()
	return peer.AnswerBundle(req, reply, func(name string, version uint64) bool {
		if sp == nil || !mirror.ValidName(name) {
			return false
		}
		s.granted.grant(version, now)
		one := peer.Request{Op: peer.Get, Flags: peer.AsOwner, Version: version, Length: inlineUpTo, From: req.From, Name: name}
		for _, st := range sp.allStores() {
			if r := st.Get(name); r.Version == version && r.Size <= inlineUpTo {
				return st.serveRecorded(&one, reply) == served
			}
		}
		return false
	})
}
