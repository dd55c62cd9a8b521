package store

import (
	"sync"
	"time"

	"dyad/internal/proc"
)

// leaseTime is how long a file that was read ahead may be opened without
// asking its owner. In return, an owner that replaces or withdraws such a
// file lets that time pass before it says that it has.
const leaseTime = 50 * time.Millisecond

// leased needs the name too, since two nodes may choose the same version.
type leased struct {
	name    string
	version uint64
}

// leases holds when leases end, by Uptime, and forgets those that are long over.
type leases struct {
	mu sync.Mutex
	// The leases in older were all granted before rotated.
	newer, older map[leased]time.Duration
	rotated      time.Duration
}

func (l *leases) grant(what leased, from time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.newer == nil || from-l.rotated > 2*leaseTime {
		l.newer, l.older, l.rotated = map[leased]time.Duration{}, l.newer, from
	}
	l.newer[what] = max(l.newer[what], from+leaseTime)
}

// end returns zero for a version without a lease.
func (l *leases) end(what leased) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.newer[what], l.older[what])
}

// GrantLease notes that another node may open a version without asking.
func (s *Store) GrantLease(name string, version uint64, from time.Duration) {
	s.granted.grant(leased{name, version}, from)
}

// TakeLease notes a lease that this node asked for at an Uptime, and was granted.
func (s *Store) TakeLease(name string, version uint64, asked time.Duration) {
	s.held.grant(leased{name, version}, asked)
}

// HasLease reports whether a version may be opened without asking its owner.
func (s *Store) HasLease(name string, version uint64) bool {
	end := s.held.end(leased{name, version})
	return end > 0 && proc.Uptime() < end
}

// retire is called once a name's old version, and any in another directory, is
// no longer served. It makes commits wait for their leases, with a margin for
// clocks that run apart.
func (f File) retire(old uint64) {
	granted := &f.Dir.store.granted
	end := granted.end(leased{f.Name, old})
	for _, other := range f.Dir.Space.DirsWith(f.Name) {
		if other != f.Dir {
			end = max(end, granted.end(leased{f.Name, other.table.Get(f.Name).Version}))
		}
	}
	if end > 0 {
		f.Dir.Space.delayCommitsUntil(end + leaseTime/10)
	}
}

func (sp *Space) delayCommitsUntil(end time.Duration) {
	for old := sp.leasedUntil.Load(); int64(end) > old && !sp.leasedUntil.CompareAndSwap(old, int64(end)); {
		old = sp.leasedUntil.Load()
	}
}

func (sp *Space) outwaitLeases() {
	if end := sp.leasedUntil.Load(); end != 0 {
		time.Sleep(time.Duration(end) - proc.Uptime())
		sp.leasedUntil.CompareAndSwap(end, 0)
	}
}
