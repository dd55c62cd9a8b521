package service

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

const (
	// maxDamaged is how often one request takes bytes that fail their checksum.
	maxDamaged = 4
	maxBackoff = 500 * time.Millisecond
	// relayTime is how long a node that is passing a file on may have nothing new.
	relayTime = 5 * time.Second
)

// errLost means that no node has a version that the origin can supply again.
var errLost = errors.New("no node has it")

// sourcing gets bytes of one version from whichever node can give them.
type sourcing struct {
	call
	entry  mirror.Entry
	source string
	// progressed is when bytes last arrived, in nanoseconds.
	progressed atomic.Int64
	failed     map[string]bool
	damaged    int
	pause      time.Duration
	announced  bool
	// confirmed says that the catalog has just named the version as the newest.
	confirmed bool
}

func (c call) newSourcing(e mirror.Entry) *sourcing {
	s := &sourcing{call: c, entry: e, source: e.Owner}
	s.progress()
	return s
}

func (s *sourcing) progress() { s.progressed.Store(time.Now().UnixNano()) }

func (s *sourcing) stalled() time.Duration { return time.Since(time.Unix(0, s.progressed.Load())) }

func (s *sourcing) flags() peer.Flags {
	if s.source == s.entry.Owner {
		return peer.AsOwner
	}
	return 0
}

// run repeats try, from one source after another, until it succeeds.
func (s *sourcing) run(try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		if err = s.recover(err); err != nil {
			return err
		}
		s.svc.metrics.retries.Add(1)
	}
}

// recover returns nil if another try may help.
func (s *sourcing) recover(err error) error {
	var refusal peer.Refusal
	var sink *peer.SinkError
	errors.As(err, &refusal)
	fromOwner := s.source == s.entry.Owner
	switch {
	case s.svc.ctx.Err() != nil:
		return errStopped
	case errors.As(err, &sink):
		return diskFailure("store it", sink.Err)
	case errors.As(err, new(peer.NoRouteError)) && fromOwner:
		return fail(unix.EPROTONOSUPPORT, "%v", err)
	case errors.Is(err, peer.ErrDamaged):
		return s.recoverDamage()
	case refusal.Status == peer.Changing && fromOwner:
		return errChanging
	case refusal.Status == peer.Busy && s.stalled() < relayTime:
		return nil
	case !fromOwner:
		s.distrustSource()
		return nil
	}
	return s.recoverOwner(err, refusal.Status)
}

func (s *sourcing) distrustSource() {
	if s.failed == nil {
		s.failed = map[string]bool{}
	}
	s.failed[s.source], s.source = true, s.entry.Owner
}

func (s *sourcing) recoverDamage() error {
	// Bytes that a writer changed under the transfer are no fault of the way.
	if s.askOwner(s.entry) != current {
		if err := s.superseded(); err != nil {
			return err
		}
		if s.askOwner(s.entry) == changing {
			return errChanging
		}
	}
	s.svc.metrics.checksumFailures.Add(1)
	s.svc.Log.Warn().Str("name", s.entry.Name).Str("peer", s.source).Msg("bytes arrived damaged; fetching them again")
	if s.damaged++; s.damaged >= maxDamaged {
		return fail(unix.EIO, "its bytes failed their checksum %d times, last from node %s: check that node and the network, and publish it again",
			s.damaged, s.source)
	}
	s.distrustSource()
	return nil
}

// superseded returns errMovedOn if the catalog has something newer. A catalog
// that is out of reach is tried again with the next failure.
func (s *sourcing) superseded() error {
	ctx, cancel := context.WithTimeout(s.svc.ctx, checkTime)
	defer cancel()
	s.confirmed = s.space.Sync(ctx) == nil
	if now, _ := s.space.Lookup(s.entry.Name); now.Version != s.entry.Version {
		return errMovedOn
	}
	return nil
}

// recoverOwner is for an owner that is out of reach, or lacks the version.
func (s *sourcing) recoverOwner(cause error, status peer.Status) error {
	if err := s.superseded(); err != nil {
		return err
	}
	reloadable := s.entry.Flags&mirror.FromOrigin != 0 && s.Origin != ""
	if reloadable && status == peer.Missing {
		return errLost
	}
	// The first failure is mostly a newer version on its way to the catalog.
	if s.pause > 0 && s.confirmed {
		skip := map[string]bool{s.entry.Owner: true}
		maps.Copy(skip, s.failed)
		if node, ok := s.svc.router.FindCopy(s.svc.ctx, s.request(peer.Check, s.entry), skip); ok {
			s.source = node
			return nil
		}
	}
	switch stalled := s.stalled(); {
	case reloadable && stalled > stallTime:
		return errLost
	case s.Timeout > 0 && stalled > s.Timeout:
		return fail(unix.ETIMEDOUT, "gave up after %v (DYAD_TIMEOUT): cannot get it from node %s: %v", s.Timeout, s.entry.Owner, cause)
	case stalled > giveUpTime:
		return fail(unix.EIO, "cannot get it from its owner, node %s (%v), and no other node has a copy: start that service again, or produce the file again",
			s.entry.Owner, cause)
	}
	if s.session != nil && !s.announced && s.pause > announceAfter {
		s.announced = true
		_ = s.session.send(&local.Reply{Kind: local.Waiting})
	}
	s.pause = min(2*s.pause+2*time.Millisecond, maxBackoff)
	s.svc.sleep(s.pause)
	return nil
}
