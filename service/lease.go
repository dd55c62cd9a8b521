package service

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// leaseTime is how long a file that was read ahead may be opened without
// asking its owner. In return, an owner that replaces or withdraws such a
// file lets that time pass before it says that it has.
const leaseTime = 50 * time.Millisecond

// uptime is a clock that nobody sets, and that goes on during a suspend.
func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano())
}

// leases holds when the leases of versions end, by uptime.
type leases struct {
	mu sync.Mutex
	// Leases in older were all granted before turned.
	newer, older map[uint64]time.Duration
	turned       time.Duration
}

func (l *leases) grant(version uint64, from time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if from-l.turned > 2*leaseTime {
		l.newer, l.older, l.turned = map[uint64]time.Duration{}, l.newer, from
	}
	l.newer[version] = max(l.newer[version], from+leaseTime)
}

// end returns zero for a version without a lease.
func (l *leases) end(version uint64) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.newer[version], l.older[version])
}

func (l *leases) holds(version uint64) bool {
	end := l.end(version)
	return end > 0 && uptime() < end
}

// retire is called once a name's old version, and any in another directory, is
// no longer served. It makes commits wait for their leases, with a margin for
// clocks that run apart.
func (st *store) retire(name string, old uint64) {
	end := st.svc.granted.end(old)
	for _, other := range st.space.allStores() {
		if other != st {
			end = max(end, st.svc.granted.end(other.Get(name).Version))
		}
	}
	if end > 0 {
		st.space.holdCommitsUntil(end + leaseTime/10)
	}
}

func (sp *space) holdCommitsUntil(end time.Duration) {
	for old := sp.leasedUntil.Load(); int64(end) > old && !sp.leasedUntil.CompareAndSwap(old, int64(end)); {
		old = sp.leasedUntil.Load()
	}
}

func (sp *space) outwaitLeases() {
	if end := sp.leasedUntil.Load(); end != 0 {
		time.Sleep(time.Duration(end) - uptime())
		sp.leasedUntil.CompareAndSwap(end, 0)
	}
}
