package store

// This file has the leases that a node takes in the log. trust.go says what they promise.

import (
	"context"
	"slices"
	"sync"
	"time"

	"dyad/internal/mirror"
	"dyad/internal/proc"
	"dyad/service/internal/recent"
)

const (
	// leaseIdleTime is how long a lease stays in the log unused, and how long a
	// node goes without one after it was in another's way.
	leaseIdleTime = time.Second
	// createsForLease is how many creates, each soon after the last, earn a lease.
	createsForLease = 3
)

// logLeases are this node's Lease entries in one namespace.
type logLeases struct {
	mu   sync.Mutex
	held map[leaseKind]*logLease
	// creates counts those since a pause, and lastCreate is the latest.
	creates    int
	lastCreate time.Time
	// notBefore is when the node may take a lease again.
	notBefore time.Time
	// listedUntil holds, by the key of its lease, the Uptime until which programs answer
	// from a listing.
	listedUntil map[string]time.Duration
	trees       *recent.Cache[string, *tree]
}

// leaseKind is the zero value for creating.
type leaseKind struct {
	flags mirror.Flags
	dir   string
}

// key is the directory, and for a whole tree ends in a slash.
func (k leaseKind) key() string {
	if k.flags&mirror.Tree != 0 {
		return k.dir + "/"
	}
	return k.dir
}

type logLease struct {
	version uint64
	used    time.Time
	// known says that every node that it concerns has heard of it.
	known bool
}

// useLease returns the version of a lease, which may have yet to reach the log,
// or zero. It needs logLeases.mu.
func (sp *Space) useLease(kind leaseKind, now time.Time) uint64 {
	x := &sp.leases
	lease := x.held[kind]
	if lease == nil {
		if now.Before(x.notBefore) {
			return 0
		} else if x.held == nil {
			x.held = map[leaseKind]*logLease{}
		}
		lease = &logLease{version: sp.store.NewVersion(0)}
		x.held[kind] = lease
		sp.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.Lease, Version: lease.version, Flags: kind.flags}, Name: kind.dir})
		sp.endWhenIdle(kind, lease)
	}
	lease.used = now
	return lease.version
}

func (sp *Space) endWhenIdle(kind leaseKind, lease *logLease) {
	sp.store.Background.After(leaseIdleTime, func() {
		x := &sp.leases
		x.mu.Lock()
		held := x.held[kind] == lease
		idle := held && time.Since(lease.used) >= leaseIdleTime
		if idle {
			delete(x.held, kind)
		}
		x.mu.Unlock()
		if idle {
			sp.endLeases(map[leaseKind]*logLease{kind: lease})
		} else if held {
			sp.endWhenIdle(kind, lease)
		}
	})
}

// EndLeases gives up this node's leases for a while, and reports whether it had any.
func (sp *Space) EndLeases() bool {
	x := &sp.leases
	x.mu.Lock()
	held := x.held
	if x.held = nil; len(held) > 0 {
		x.notBefore = time.Now().Add(leaseIdleTime)
	}
	x.mu.Unlock()
	sp.endLeases(held)
	return len(held) > 0
}

func (sp *Space) endLeases(ended map[leaseKind]*logLease) {
	for kind, lease := range ended {
		if kind.flags&mirror.Listing == 0 {
			sp.announceDrafts()
		} else {
			time.Sleep(sp.leases.endListing(kind.key()) - proc.Uptime())
		}
		sp.queueEndOfLease(sp.Node, lease.version)
		sp.Send()
	}
}

func (sp *Space) queueEndOfLease(node string, version uint64) {
	sp.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.EndLease, Version: sp.store.NewVersion(0)}, Ref: version, Text: node})
}

// MayCreateUnasked counts a create, and reports whether the mirror can be
// trusted to say where its path leads.
func (sp *Space) MayCreateUnasked() bool {
	x, now := &sp.leases, time.Now()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.creates++; now.Sub(x.lastCreate) > leaseIdleTime {
		x.creates = 1
	}
	x.lastCreate = now
	return x.creates >= createsForLease && sp.HoldsLease(sp.useLease(leaseKind{}, now)) && sp.FreshWithin(trustTime)
}

// createsUnannounced reports whether other nodes know to ask before they take a
// name for absent.
func (sp *Space) createsUnannounced() bool {
	x := &sp.leases
	x.mu.Lock()
	defer x.mu.Unlock()
	lease := x.held[leaseKind{}]
	return lease != nil && sp.HoldsLease(lease.version)
}

// SeeAllDrafts makes sure, of a mirror that is up to date, that it shows every
// file that another node is writing for the first time.
func (sp *Space) SeeAllDrafts(ctx context.Context) error {
	leases := slices.DeleteFunc(sp.Leases(), func(lease mirror.Entry) bool { return lease.Owner == sp.Node || lease.Flags&mirror.Listing != 0 })
	if len(leases) == 0 {
		return nil
	}
	var calls sync.WaitGroup
	for _, lease := range leases {
		calls.Go(func() { sp.tell(ctx, lease.Owner) })
	}
	calls.Wait()
	return sp.Refresh(ctx)
}

// LeaseListing brings the mirror up to date, and returns for how long from the
// call nothing that it shows directly in dir can be replaced or removed by a
// call that returns. That is zero while other nodes keep changing the directory.
func (sp *Space) LeaseListing(ctx context.Context, dir string) (time.Duration, error) {
	return sp.leaseListing(ctx, leaseKind{mirror.Listing, dir}, proc.Uptime())
}

func (sp *Space) leaseListing(ctx context.Context, kind leaseKind, asked time.Duration) (time.Duration, error) {
	x := &sp.leases
	x.mu.Lock()
	version := sp.useLease(kind, time.Now())
	known := version != 0 && x.held[kind].known
	x.mu.Unlock()
	if version != 0 && !sp.HoldsLease(version) {
		if err := sp.Commit(ctx, false); err != nil {
			return 0, err
		}
	}
	if err := sp.Refresh(ctx); err != nil {
		return 0, err
	}
	// From now on, nodes that create files in the tree say so first. These may not have.
	if kind.flags&mirror.Tree != 0 && version != 0 && !known {
		if err := sp.SeeAllDrafts(ctx); err != nil {
			return 0, err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	lease := x.held[kind]
	if lease == nil || lease.version != version || !sp.HoldsLease(version) {
		return 0, nil
	} else if x.listedUntil == nil {
		x.listedUntil = map[string]time.Duration{}
	}
	lease.known = true
	x.listedUntil[kind.key()] = max(x.listedUntil[kind.key()], asked+leaseTime)
	return leaseTime, nil
}

// ListingLeft returns for how long LeaseListing still holds for a directory.
func (sp *Space) ListingLeft(dir string) time.Duration {
	x := &sp.leases
	x.mu.Lock()
	defer x.mu.Unlock()
	if until, leased := x.listedUntil[dir]; leased {
		return until - proc.Uptime()
	}
	return 0
}

// endListing returns the Uptime until which programs answer from a listing.
func (x *logLeases) endListing(dir string) time.Duration {
	x.mu.Lock()
	defer x.mu.Unlock()
	until := x.listedUntil[dir]
	if until < proc.Uptime() {
		delete(x.listedUntil, dir)
	}
	return until
}

// outlastListings makes commits wait for the programs that have been told of
// names that have changed, or that lie below them.
func (sp *Space) outlastListings(name string, others ...string) {
	x := &sp.leases
	x.mu.Lock()
	defer x.mu.Unlock()
	for dir, until := range x.listedUntil {
		affects := func(name string) bool {
			parent, _ := mirror.Split(name)
			_, below := mirror.Below(name, dir)
			return name != "" && (parent == dir || below)
		}
		if until < proc.Uptime() {
			delete(x.listedUntil, dir)
		} else if affects(name) || slices.ContainsFunc(others, affects) {
			sp.delayCommitsUntil(until)
		}
	}
}
