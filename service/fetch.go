package service

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/ledger"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

// flight is a fetch or a reading from the origin, which equal requests share.
type flight struct {
	version uint64
	done    chan struct{}
	err     error
	// download lets other nodes have the part that has arrived. It and fd
	// may be used only under the store's mu.
	download *peer.Download
	fd       int
	arrived  atomic.Int64
}

// fly runs work as the name's one flight, or waits for the one under way and
// has the caller look again.
func (c call) fly(t target, version uint64, work func(*flight) error) error {
	f, leads := t.store.board(t.name, version)
	if !leads {
		return c.join(f, version)
	}
	defer t.store.land(t.name, f)
	f.err = work(f)
	return f.err
}

// board returns the name's flight, and whether the caller has just begun it.
func (st *store) board(name string, version uint64) (f *flight, leads bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if f = st.flights[name]; f != nil {
		return f, false
	}
	f = &flight{version: version, done: make(chan struct{})}
	st.flights[name] = f
	return f, true
}

func (st *store) land(name string, f *flight) {
	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.flights, name)
	close(f.done)
}

func (c call) join(f *flight, version uint64) error {
	began := time.Now()
	for arrived, announced := int64(0), false; ; {
		select {
		case <-f.done:
			// A failure that is not the leader's own would only be repeated.
			if f.version == version && (errors.Is(f.err, unix.EIO) || errors.Is(f.err, errChanging)) {
				return f.err
			}
			return errMovedOn
		case <-time.After(time.Second):
		}
		if now := f.arrived.Load(); now != arrived {
			arrived, began = now, time.Now()
		} else if c.Timeout > 0 && time.Since(began) > c.Timeout {
			return fail(unix.ETIMEDOUT, "gave up after %v (DYAD_TIMEOUT): its fetch makes no progress; see `dyad status`", c.Timeout)
		} else if c.session != nil && !announced {
			announced = true
			_ = c.session.send(&local.Reply{Kind: local.Waiting})
		}
	}
}

func (st *store) flight(name string) *flight {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.flights[name]
}

// fetch puts a verified copy of a version under its name.
func (c call) fetch(t target, e mirror.Entry) error {
	err := c.fly(t, e.Version, func(f *flight) error {
		if r := t.store.Get(t.name); r.Version == e.Version && c.inspect(t).presence == copied {
			return errMovedOn
		}
		began := time.Now()
		s := c.newSourcing(e)
		err := c.withRoom(t, e.Size, func() error { return s.fetchInto(t, f) })
		if err == nil {
			c.svc.metrics.filesFetched.Add(1)
			c.svc.metrics.fetchTime.Observe(time.Since(began).Seconds())
		}
		return err
	})
	if errors.Is(err, errLost) {
		return c.loadFromOrigin(t, e.Version)
	}
	return err
}

func (s *sourcing) fetchInto(t target, f *flight) error {
	e, st := s.entry, t.store
	stage, err := s.newStage(t, e)
	if err != nil {
		return err
	}
	defer stage.close()
	download := peer.NewDownload(s.request(peer.Get, e), stage.FD, e.Size)
	if stage.resumed > 0 {
		download.Restart(stage.resumed, stage.resumedSum)
	}
	download.OnArrival = func(bytes, prefix int64) {
		s.progress()
		f.arrived.Add(bytes)
		if s.source != s.svc.Node {
			s.svc.metrics.bytesFetched.Add(bytes)
		}
		stage.checkpoint(prefix)
	}
	verified := e.Flags&mirror.Summed != 0 && !s.svc.NoChecksum
	if verified && e.Size >= swarmFrom {
		st.setRelay(f, download, stage.FD)
		defer st.setRelay(f, nil, -1)
		if answer, err := s.check(e.Owner, e, peer.AsOwner|peer.MayRedirect); err == nil && answer.Status == peer.Redirect {
			s.source = string(answer.Text)
		}
	}
	err = s.run(func() error {
		err := s.use(e.Size, func(route *peer.Route) error { return download.From(s.svc.ctx, route, s.flags()) })
		if err != nil {
			return err
		}
		if verified && download.Sum() != e.Sum {
			err = peer.ErrDamaged
		} else if !verified && e.Size > inlineUpTo {
			err = s.stillUnchanged()
		}
		if err != nil {
			download.Restart(0, 0)
		}
		return err
	})
	st.setRelay(f, nil, -1)
	if err != nil {
		return err
	}
	return stage.install(ledger.Copy)
}

// use takes one of the source's slots for a transfer.
func (s *sourcing) use(size int64, work func(*peer.Route) error) error {
	slots := s.svc.peers.of(s.source).slots(size)
	select {
	case slots <- struct{}{}:
	default:
		// Time in the queue counts as a stall only if the source is silent.
		began, fetched := time.Now(), s.svc.metrics.bytesFetched.Load()
		slots <- struct{}{}
		if s.svc.metrics.bytesFetched.Load() != fetched {
			s.progressed.Add(int64(time.Since(began)))
		}
	}
	defer func() { <-slots }()
	return s.svc.router.Use(s.svc.ctx, s.source, s.Modes, size, work)
}

// stillUnchanged stands in for a checksum in telling that no writer touched
// the file during the transfer.
func (s *sourcing) stillUnchanged() error {
	answer, err := s.check(s.source, s.entry, s.flags())
	if err == nil && answer.Status != peer.OK {
		err = peer.Refusal{Answer: answer}
	}
	return err
}

func (st *store) setRelay(f *flight, download *peer.Download, fd int) {
	st.mu.Lock()
	defer st.mu.Unlock()
	f.download, f.fd = download, fd
}
