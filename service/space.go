package service

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// space is one namespace. It keeps the ledger and the catalog in step.
type space struct {
	*mirror.Mirror
	svc    *Service
	follow func()
	// checking holds the tasks that checkProducers is asking after.
	checking sync.Map
	// leasedUntil is the uptime before which no commit may return.
	leasedUntil atomic.Int64
	expected    expected
	// early holds an *earlyFile for each owner.
	early sync.Map

	adding sync.Mutex
	stores atomic.Pointer[[]*store]
}

func newSpace(svc *Service, namespace string) *space {
	sp := &space{svc: svc, expected: expected{byName: map[string]*expectation{}}}
	sp.Mirror = mirror.New(mirror.Config{Catalog: svc.Catalog, Namespace: namespace, Node: svc.Node,
		Observer: sp, Counters: &svc.metrics.catalog, Log: svc.Log})
	sp.follow = sync.OnceFunc(sp.Follow)
	sp.stores.Store(new([]*store))
	return sp
}

func (sp *space) allStores() []*store { return *sp.stores.Load() }

// store returns the store of a directory, or nil for none.
func (sp *space) store(root string) *store {
	if root == "" {
		return nil
	}
	sp.svc.marks.shared(root)
	sp.adding.Lock()
	defer sp.adding.Unlock()
	stores := sp.allStores()
	if i := slices.IndexFunc(stores, func(st *store) bool { return st.Root == root }); i >= 0 {
		return stores[i]
	}
	stores = append(slices.Clip(stores), newStore(sp, root))
	sp.stores.Store(&stores)
	return stores[len(stores)-1]
}

// Applied implements mirror.Observer.
func (sp *space) Applied(e mirror.Entry) {
	if e.Kind >= mirror.TaskBegin {
		return
	}
	for _, st := range sp.allStores() {
		switch r := st.Get(e.Name); {
		case r.Version == 0:
		case r.Version == e.Version && r.State != ledger.Withdrawn:
			st.logged(e.Name, e.Version)
		case r.Owned() && r.Flags&ledger.Logged == 0:
			// This node's own entry is still to come, and will win.
		default:
			st.overtaken(e.Name, r.Version, e.Kind == mirror.Withdraw)
		}
	}
}

func (st *store) logged(name string, version uint64) {
	st.Amend(name, func(r *ledger.Record) {
		if r.Version == version {
			r.Flags |= ledger.Logged
		}
	})
}

// overtaken notes that a local version is no longer the published one. An
// outdated file stays until it is opened; a withdrawn one goes.
func (st *store) overtaken(name string, version uint64, withdrawn bool) {
	st.lock(name)
	defer st.unlock(name)
	r := st.Get(name)
	if r.Version != version {
		return
	}
	switch {
	case withdrawn && r.State != ledger.Withdrawn:
		if stamp, _ := disk.Lstat(st.path(name)); r.State != ledger.Twin && r.Matches(stamp) && !st.beingChanged(name) {
			_ = disk.Remove(st.path(name))
		}
		r = withoutVersion(r)
	case r.State == ledger.Withdrawn && withdrawn:
		r = withoutVersion(r)
	case r.State == ledger.Original:
		r.State = ledger.Former
	case r.State == ledger.Loaded:
		r.State = ledger.Copy
	default:
		return
	}
	st.put(name, r)
}

// withoutVersion keeps what a record says of writers.
func withoutVersion(r ledger.Record) ledger.Record {
	return ledger.Record{Flags: r.Flags & (ledger.Begun | ledger.Held), Holder: r.Holder}
}

// Rebuilt implements mirror.Observer. It puts back what the catalog has lost
// of this node's entries, unless a user removed the namespace.
func (sp *space) Rebuilt(lineage, sent uint64) {
	key, now := "lineage\x00"+sp.Namespace, strconv.FormatUint(lineage, 16)
	before := sp.svc.ledger.Note(key)
	removed := before != "" && before != "0" && before != now
	sent = max(sent, sp.svc.started)
	for _, st := range sp.allStores() {
		for _, name := range st.Select(func(_ string, r *ledger.Record) bool { return r.Version != 0 }) {
			st.reconcile(name, sent, removed)
		}
	}
	sp.replayEvents(sent, removed)
	if err := sp.svc.ledger.SetNote(key, now); err != nil {
		sp.Log.Error().Err(err).Msg("cannot record a change")
	}
	sp.Send()
}

func (st *store) reconcile(name string, sent uint64, removed bool) {
	r, sp := st.Get(name), st.space
	e, published := sp.Lookup(name)
	switch {
	case published && e.Version == r.Version:
		st.logged(name, r.Version)
	case r.Version > sent && (r.Owned() || r.State == ledger.Withdrawn):
		// Its entry is on the way.
	case r.State == ledger.Withdrawn && published && (e.Version == r.Sum || e.Owner == sp.Node && e.Version < r.Version):
		sp.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.Withdraw, Version: r.Version}, Name: name, Ref: r.Sum})
	case r.State == ledger.Withdrawn, sp.Withdrawn(name) >= r.Version, removed && !r.Owned():
		st.overtaken(name, r.Version, true)
	case removed:
		st.lock(name)
		if r.Version == st.Get(name).Version {
			st.put(name, withoutVersion(r))
		}
		st.unlock(name)
	case published && e.Version > r.Version:
		st.overtaken(name, r.Version, false)
	case r.Owned():
		if e, err := st.entry(name, r); err == nil {
			e.Flags |= mirror.Replayed
			sp.Queue(e)
		}
	case !published && r.State != ledger.Twin:
		st.mu.Lock()
		st.orphans[name] = struct{}{}
		st.mu.Unlock()
	}
}

// entry is what the catalog is told of a record that this node owns.
func (st *store) entry(name string, r ledger.Record) (e mirror.Entry, err error) {
	stamp := r.Stamp()
	e = mirror.Entry{Name: name, Owner: st.svc.Node,
		Item: mirror.Item{Kind: mirror.File, Version: r.Version, Size: r.Size, Mtime: r.Mtime, Sum: r.Sum, Mode: stamp.Permissions()}}
	if r.Flags&ledger.Summed != 0 {
		e.Flags |= mirror.Summed
	}
	if r.State == ledger.Loaded {
		e.Flags |= mirror.FromOrigin
	}
	if stamp.IsLink() {
		e.Kind = mirror.Link
		e.Text, _, err = st.linkTarget(name)
	}
	return e, err
}
