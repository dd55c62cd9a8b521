package service

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"dyad/dtl"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/peer"
)

const (
	// expectTime is how long a node keeps an Expect open, and so the most that
	// a wrong guess of the owner delays a reader.
	expectTime = 4 * time.Millisecond
	// streakToExpect is how many short waits for one owner precede a guess.
	streakToExpect = 8
	// earlyTime is how long the catalog is given to catch up with a handed file.
	earlyTime = 2 * time.Second
)

// supply follows a program that takes small files from one node as they appear.
type supply struct {
	owner  string
	streak int
}

// note counts a wait, and the entry that ended it, if any did.
func (s *supply) note(e mirror.Entry, waited time.Duration) {
	if e.Owner != s.owner || e.Version == 0 || e.Size > inlineUpTo || waited > expectTime {
		s.owner, s.streak = e.Owner, 0
	} else {
		s.streak++
	}
}

// expect waits for an absent name at the program's usual owner, which saves
// the way through the catalog and back.
func (c call) expect(t target) (e mirror.Entry, ok bool) {
	if c.session == nil || c.session.supply.streak < streakToExpect {
		return e, false
	}
	owner := c.session.supply.owner
	if owner != c.svc.Node && !c.sharesStorage() && c.svc.cache.capacity.Load() == 0 {
		e, ok = c.takeExpected(t, owner)
	}
	if !ok {
		c.session.supply.streak = 0
	}
	return e, ok
}

func (c call) takeExpected(t target, owner string) (e mirror.Entry, ok bool) {
	ctx, cancel := context.WithTimeout(c.svc.ctx, checkTime)
	defer cancel()
	req := c.request(peer.Expect, mirror.Entry{Name: t.name, Item: mirror.Item{Version: c.space.Withdrawn(t.name)}})
	var answer peer.Answer
	err := c.svc.router.Use(ctx, owner, c.Modes, 1, func(route *peer.Route) (err error) {
		answer, err = route.Links[0].Call(ctx, &req, nil)
		return err
	})
	if err != nil || answer.Status != peer.OK {
		return e, false
	}
	file, batch, err := peer.SplitExpected(answer.Text)
	if err != nil || mirror.ParseBatch(batch, func(only mirror.Entry) { e = only }) != nil || e.Name != t.name || e.Kind != mirror.File {
		return e, false
	}
	f, leads := t.store.board(t.name, e.Version)
	if !leads {
		return e, false
	}
	defer t.store.land(t.name, f)
	c.space.early.Store(owner, &earlyFile{e.Name, e.Version, time.Now().Add(earlyTime)})
	return e, c.store(t, e, file) == nil
}

// earlyFile is the last that an owner handed over, perhaps before the catalog
// had it. An owner's entries arrive in order, so it stands for those before.
type earlyFile struct {
	name    string
	version uint64
	until   time.Time
}

// lacksEarly reports whether the mirror would deny a file that was opened here.
func (sp *space) lacksEarly() (lacks bool) {
	sp.early.Range(func(owner, value any) bool {
		file := value.(*earlyFile)
		if e, _ := sp.Lookup(file.name); max(e.Version, sp.Withdrawn(file.name)) >= file.version || time.Now().After(file.until) {
			sp.early.CompareAndDelete(owner, file)
		} else {
			lacks = true
		}
		return true
	})
	return lacks
}

// expected are the names that other nodes wait for here.
type expected struct {
	count  atomic.Int32
	mu     sync.Mutex
	byName map[string]*expectation
}

type expectation struct {
	published chan struct{}
	nodes     int
}

func (x *expected) watch(name string) (published <-chan struct{}, unwatch func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	one := x.byName[name]
	if one == nil {
		one = &expectation{published: make(chan struct{})}
		x.byName[name] = one
	}
	one.nodes++
	x.count.Add(1)
	return one.published, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.count.Add(-1)
		if one.nodes--; one.nodes == 0 && x.byName[name] == one {
			delete(x.byName, name)
		}
	}
}

func (x *expected) fulfil(name string) {
	if x.count.Load() == 0 {
		return
	}
	x.mu.Lock()
	one := x.byName[name]
	delete(x.byName, name)
	x.mu.Unlock()
	if one != nil {
		close(one.published)
		// The reader goes first, on this thread, and the writer waits for another.
		runtime.Gosched()
	}
}

func (s *Service) serveExpected(req *peer.Request, reply *dtl.Reply) bool {
	sp := s.findSpace(req.Namespace)
	if sp == nil || !mirror.ValidName(req.Name) {
		return false
	}
	published, unwatch := sp.expected.watch(req.Name)
	defer unwatch()
	if sp.handOver(req, reply) {
		return true
	}
	select {
	case <-published:
		return sp.handOver(req, reply)
	case <-time.After(expectTime):
		return false
	}
}

func (sp *space) handOver(req *peer.Request, reply *dtl.Reply) bool {
	for _, st := range sp.allStores() {
		r := st.Get(req.Name)
		if r.State != ledger.Original || r.Version <= req.Version || r.Size > inlineUpTo || !r.Stamp().IsRegular() {
			continue
		}
		e, _ := st.entry(req.Name, r)
		get := peer.Request{Op: peer.Get, Flags: peer.AsOwner, Version: r.Version, Length: r.Size, From: req.From, Name: req.Name}
		if peer.AnswerExpect(reply, e.Append(mirror.StartBatch(nil, e.Owner)), func() bool { return st.serveRecorded(&get, reply) == served }) {
			return true
		}
	}
	return false
}
