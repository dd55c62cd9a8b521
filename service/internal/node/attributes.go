package node

import (
	"context"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

// ownerTries is how many versions of a file that keeps changing are tried.
const ownerTries = 3

// SetAttributes has the owner of another node's file set its mode or, if that is
// local.SetsTime, its time. Whatever it declines, the program does to its own copy.
func (c *Caller) SetAttributes(ctx context.Context, path string, mode, mtime int64) (local.Outcome, error) {
	t, managed := c.target(path)
	req := peer.Request{Length: mode}
	if mode == local.SetsTime {
		req = peer.Request{Flags: peer.SetsTime, Offset: mtime}
	}
	// Set-ID bits do not travel, and the owner must be able to read what it serves.
	travels := mode == local.SetsNothing || mode == local.SetsTime && mtime >= 0 || mode&^0o777 == 0 && mode&0o400 != 0
	if !managed || !t.Publishes || !travels || c.PublishAtExit || c.sharesStorage() || t.Dir.SharedWithService() {
		return local.Declined, nil
	}
	for range ownerTries {
		s, err := c.look(ctx, t)
		e := s.entry
		switch {
		case err != nil:
			return c.conclude(err, 0)
		case s.linked:
			return local.Again, nil
		case s.onlyHere || e.Kind != mirror.File || e.Version == 0 || e.Flags&mirror.FromOrigin != 0 || e.Owner == c.node.store.Node:
			return local.Declined, nil
		case mode == local.SetsNothing:
			return 0, nil
		case c.conn.GaveUp():
			return 0, failure.ErrGaveUp
		}
		ask := c.fetch.Request(ctx, peer.SetAttributes, e)
		ask.Flags, ask.Offset, ask.Length = req.Flags, req.Offset, req.Length
		answer, err := c.fetch.Router.Control(ctx, e.Owner, &ask)
		if err != nil {
			break
		} else if err := c.space.Refresh(ctx); err != nil {
			return 0, err
		} else if answer.Status == peer.OK {
			c.space.Handle(t.Name)
			// This brings a copy that is here up to date.
			_, err = c.resolve(ctx, t, query{need: needEntry, refreshed: true})
			return 0, err
		}
	}
	return local.Declined, nil
}
