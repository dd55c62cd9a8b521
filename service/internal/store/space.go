package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/service/internal/recent"
)

// scannedDirs is how many directories of a namespace are searched one by one
// for a name. The names of any further ones are indexed, which costs memory.
const scannedDirs = 4

// usage counts the users of a Space or a Dir, which is not closed while it has any.
type usage struct {
	users    atomic.Int64
	released request.Progress
}

// Retain adds a user. The caller must be one already.
func (u *usage) Retain() { u.users.Add(1) }

// Release undoes Use or Retain.
func (u *usage) Release() {
	u.released.Mark()
	u.users.Add(-1)
}

func (u *usage) unusedFor(d time.Duration) bool { return u.users.Load() == 0 && u.released.Idle() >= d }

// Space is one namespace. Only the store queues entries in its Mirror.
type Space struct {
	*mirror.Mirror
	usage
	store  *Store
	follow func()
	// leasedUntil is the uptime before which no commit may return.
	leasedUntil atomic.Int64
	events      events
	leases      logLeases
	turns       turns
	// twins holds the content of versions that one with the same bytes has replaced.
	twins *recent.Cache[uint64, content]
	// changes counts those of the entries in each directory, by a hash of its name.
	changes [256]atomic.Uint32
	// askedIn holds, by its version, the *Dir in which each request was made.
	askedIn  sync.Map
	requests requests
	// inherited holds, by version, the names of the last run's Begin entries.
	inherited sync.Map
	// excluded are the directories in which Exclude has locked a rename's trees.
	excluded []*Dir

	mu      sync.RWMutex
	dirs    map[string]*Dir
	scanned []*Dir
	// index holds, by name, the other directories that have a record of it.
	index     map[string][]*Dir
	transfers map[string][]*Transfer
}

func newSpace(s *Store, namespace string) *Space {
	sp := &Space{store: s, dirs: map[string]*Dir{}, index: map[string][]*Dir{}, transfers: map[string][]*Transfer{}}
	sp.twins = recent.New[uint64](maxTwins, recent.One[content])
	config := mirror.Config{Catalog: s.Catalog, Namespace: namespace, Node: s.Node, Observer: observer{sp}, Counters: &s.Metrics.Catalog, Log: s.Log}
	if s.Posix {
		config.HearingTime = trustTime + leaseTime
	}
	sp.Mirror = mirror.New(config)
	sp.follow = sync.OnceFunc(sp.Follow)
	return sp
}

// Use returns the Dir of a directory, and keeps it open until its Release.
func (sp *Space) Use(root string) *Dir {
	sp.store.marks.shared(root)
	d := sp.openDir(root)
	if d.copies.restore(); sp.store.resumed.Load() && len(sp.store.Rules()) > 0 {
		d.NoteDisk()
	}
	return d
}

func (sp *Space) openDir(root string) *Dir {
	copies := sp.store.copyLists.of(sp.store, root)
	sp.mu.Lock()
	defer sp.mu.Unlock()
	d := sp.dirs[root]
	if d != nil {
		sp.store.copyLists.release(copies)
	} else {
		d = newDir(sp, root, copies)
		sp.dirs[root] = d
		d.indexed = len(sp.scanned) == scannedDirs
		if d.indexed {
			for _, name := range d.names() {
				sp.index[name] = append(sp.index[name], d)
			}
		} else {
			sp.scanned = append(slices.Clip(sp.scanned), d)
		}
	}
	d.Retain()
	return d
}

func (sp *Space) allDirs() []*Dir {
	sp.mu.RLock()
	defer sp.mu.RUnlock()
	return slices.Collect(maps.Values(sp.dirs))
}

// DirsWith returns the directories that may have a record of a name.
func (sp *Space) DirsWith(name string) []*Dir {
	sp.mu.RLock()
	defer sp.mu.RUnlock()
	if more := sp.index[name]; more != nil {
		return slices.Concat(sp.scanned, more)
	}
	return sp.scanned
}

func (sp *Space) reindex(d *Dir, name string) {
	present := d.table.Get(name) != ledger.Record{}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	dirs := sp.index[name]
	switch i := slices.Index(dirs, d); {
	case present && i < 0:
		sp.index[strings.Clone(name)] = append(dirs, d)
	case present || i < 0:
	case len(dirs) == 1:
		delete(sp.index, name)
	default:
		sp.index[strings.Clone(name)] = slices.Delete(dirs, i, i+1)
	}
}

// sweep closes the unused, empty directories, and reports whether the Space
// can be closed too.
func (sp *Space) sweep(unused time.Duration) bool {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for root, d := range sp.dirs {
		if d.unusedFor(unused) && d.empty() {
			delete(sp.dirs, root)
			sp.scanned = slices.DeleteFunc(slices.Clone(sp.scanned), func(other *Dir) bool { return other == d })
			sp.store.ledger.Drop(d.table)
			_ = sp.store.ledger.SetNote(d.diskKey(), "")
			sp.store.copyLists.release(d.copies)
		}
	}
	return len(sp.dirs) == 0 && sp.unusedFor(unused) && sp.Flushed()
}

// Commit returns once the catalog has what this node has queued, and no node
// can still answer with what that replaces. With async it waits only if the
// catalog is far behind.
func (sp *Space) Commit(ctx context.Context, async bool) error {
	send := sp.Confirm
	if async {
		send = sp.Post
	}
	if err := send(ctx, sp.Queued()); err != nil && ctx.Err() != nil {
		return failure.Interrupted(ctx, "the catalog does not have it yet: "+unanswered(ctx, err))
	} else if err != nil {
		return failure.New(unix.EIO, "the catalog does not have it yet: %w: see `dyad status`", err)
	}
	if async {
		return nil
	}
	err := sp.tellConcerned(ctx)
	sp.outwaitLeases()
	return err
}

// unanswered describes the error of a call to the catalog whose context has ended.
func unanswered(ctx context.Context, err error) string {
	if err == nil || err == ctx.Err() { //nolint:errorlint // one that wraps it says more
		return "it does not answer"
	}
	return err.Error()
}

// Refresh brings the mirror up to date, riding out a change of the catalog's leader.
func (sp *Space) Refresh(ctx context.Context) error {
	var last error
	for began, backoff := time.Now(), retry.New(time.Millisecond, 50*time.Millisecond); ; {
		err := sp.Sync(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
		}
		if time.Since(began) > fetch.GiveUpTime {
			return failure.New(unix.EIO, "cannot reach the catalog: %w: see `dyad status`", err)
		}
		if backoff.Pause(ctx) != nil {
			return failure.Interrupted(ctx, "cannot reach the catalog: "+unanswered(ctx, last))
		}
	}
}

// Claim queues this node's bid to read a name from the origin. It holds only if
// the name's entry or claim is still the version in replaces.
func (sp *Space) Claim(name string, version, replaces uint64) {
	sp.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.Claim, Version: version}, Name: name, Ref: replaces})
}

// Unclaim queues the end of a claim that came to nothing.
func (sp *Space) Unclaim(name string, claim uint64) {
	sp.Queue(withdrawal(name, sp.store.NewVersion(0), claim))
}

func withdrawal(name string, version, withdrawn uint64) mirror.Entry {
	return mirror.Entry{Item: mirror.Item{Kind: mirror.Withdraw, Version: version}, Name: name, Ref: withdrawn}
}
