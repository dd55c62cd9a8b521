// Package origin knows the names at an origin, which counts as unchanged while a
// group runs. Each directory is listed by the first node that needs it. The others
// get the listing from one another, and it answers every stat and every miss.
//
// A node that gets no answer from the others lists the directory itself, so no
// failure of theirs costs more than that.
package origin

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"dyad/client/fetch"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/service/internal/background"
	"dyad/service/internal/metrics"
	"dyad/service/internal/recent"
)

const (
	// listingMemory holds some three million names.
	listingMemory = 512 << 20
	// holdTime is how long another node's request waits for a listing that is on its way.
	holdTime = 200 * time.Millisecond
)

// Config holds what Origins needs.
type Config struct {
	// Fetcher is set before the first Lookup or List.
	Fetcher *fetch.Fetcher
	// Posix lets absolute links stay links.
	Posix      bool
	Background *background.Group
	Metrics    *metrics.Metrics
}

// Origins holds a node's listings of the origins that its programs name.
type Origins struct {
	Config
	known *recent.Cache[uint64, *listing]

	mu      sync.Mutex
	flights map[uint64]*flight
}

// flight is the getting of one listing.
type flight struct {
	done     chan struct{}
	progress request.Progress
	listing  *listing
	err      error
}

// place is a directory, by its name below an origin's root.
type place struct{ root, dir string }

func (p place) path() string { return strings.TrimSuffix(p.root+"/"+p.dir, "/") }

// key names a listing between nodes, so that none can have another read a path.
func (p place) key() uint64 { return xxh3.HashStringSeed(p.dir, xxh3.HashString(p.root)) }

// New returns Origins that have listed nothing.
func New(config Config) *Origins {
	return &Origins{Config: config, known: recent.New[uint64](listingMemory, (*listing).cost), flights: map[uint64]*flight{}}
}

// Lookup returns what the origin has under a name. If a link lies on the way, it
// returns that instead, and reached is the link's name.
func (o *Origins) Lookup(ctx context.Context, root, name string) (e Entry, reached string, err error) {
	if name == "" {
		return Entry{Mode: 0o040755}, "", nil
	}
	for start := 0; ; start = len(reached) + 1 {
		base, _, deeper := strings.Cut(name[start:], "/")
		at := place{root, reached}
		reached = name[:start+len(base)]
		l, err := o.listing(ctx, at)
		if err != nil {
			return Entry{}, "", err
		} else if e = l.find(base); l.denied != nil {
			if e, err = o.describe(at, base); err != nil {
				return Entry{}, "", failure.Disk("look for it at the origin "+root, err)
			}
		}
		if !deeper || e.IsLink() {
			return e, reached, nil
		} else if !e.IsDir() {
			return Entry{}, name, nil
		}
	}
}

// List returns, by name, what the origin has in a directory. The caller must not change it.
func (o *Origins) List(ctx context.Context, root, dir string) ([]Entry, error) {
	if e, _, err := o.Lookup(ctx, root, dir); err != nil || !e.IsDir() {
		return nil, err
	}
	l, err := o.listing(ctx, place{root, dir})
	if err != nil {
		return nil, err
	} else if l.denied != nil {
		return nil, failure.Disk("list it at the origin", l.denied)
	}
	return l.entries, nil
}

// Forget drops the listing that has a name, which has turned out to be wrong.
func (o *Origins) Forget(root, name string) {
	dir, _ := mirror.Split(name)
	o.known.Take(place{root, dir}.key())
}

func (o *Origins) listing(ctx context.Context, at place) (*listing, error) {
	if l, ok := o.known.Get(at.key()); ok {
		return l, nil
	}
	f := o.join(at)
	defer request.Follow(ctx, &f.progress)()
	select {
	case <-f.done:
		return f.listing, f.err
	case <-ctx.Done():
		return nil, failure.Interrupted(ctx, "the origin does not answer")
	}
}

// join starts the flight if there is none. It belongs to the service, since other nodes may wait for it.
func (o *Origins) join(at place) *flight {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := at.key()
	if f := o.flights[key]; f != nil {
		return f
	}
	f := &flight{done: make(chan struct{}), err: failure.ErrStopped}
	if l, ok := o.known.Get(key); ok {
		f.listing, f.err = l, nil
	} else if o.Background.Go(func() { o.fly(f, at) }) {
		o.flights[key] = f
		return f
	}
	close(f.done)
	return f
}

func (o *Origins) fly(f *flight, at place) {
	defer close(f.done)
	f.progress.Mark()
	if f.listing, f.err = o.askOthers(at.key(), &f.progress), nil; f.listing == nil {
		f.listing, f.err = o.read(at, &f.progress)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if delete(o.flights, at.key()); f.err != nil {
		f.err = failure.Disk("list "+at.path()+" at the origin", f.err)
	} else {
		o.known.Put(at.key(), f.listing)
	}
}

// askOthers returns nil if this node is to read the directory.
func (o *Origins) askOthers(key uint64, progress *request.Progress) *listing {
	ctx, l := o.Background.Context(), new(listing)
	source := o.Fetcher.Join(ctx, key)
	for more := source != ""; more; {
		page, err := o.Fetcher.Shared(ctx, source, peer.Request{Op: peer.Listing, Version: key, Offset: int64(len(l.entries))}, nil, progress)
		if err == nil {
			more, err = l.addPage(page)
		}
		if err != nil {
			return nil
		} else if !more {
			return l
		}
	}
	return nil
}

// Page answers another node's request for a part of a listing.
func (o *Origins) Page(key uint64, first int64) ([]byte, peer.Status) {
	o.mu.Lock()
	f := o.flights[key]
	o.mu.Unlock()
	if f != nil {
		select {
		case <-f.done:
		case <-time.After(holdTime):
			if f.progress.Idle() < fetch.StallTime {
				return nil, peer.Working
			}
		}
	}
	if l, ok := o.known.Get(key); ok && l.denied == nil {
		return l.appendPage(nil, first), peer.OK
	}
	return nil, peer.Missing
}
