package service

import (
	"cmp"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
)

// stray is an original that was changed behind the service's back.
type stray struct {
	stamp disk.Stamp
	since time.Time
}

// recheck looks at a file of this node's that no longer matches its record.
// One that is gone is withdrawn. One that only got another link is as good as
// before; any other is not served until it is published again.
func (st *store) recheck(name string) {
	st.lock(name)
	defer st.unlock(name)
	r := st.Get(name)
	if !r.Owned() || st.draft(name) != nil {
		return
	}
	fd, stamp, err := disk.OpenToRead(st.path(name))
	if errors.Is(err, unix.ELOOP) {
		if stamp, _ = disk.Lstat(st.path(name)); r.Stamp().IsLink() && r.Matches(stamp) {
			return
		}
	}
	if err == nil {
		defer unix.Close(fd)
	}
	if isAbsent(err) || errors.Is(err, unix.ELOOP) || err == nil && (!stamp.IsRegular() || r.State == ledger.Loaded && !r.Matches(stamp)) {
		_ = st.forget(name, false)
		return
	}
	st.mu.Lock()
	known := st.strays[name]
	st.mu.Unlock()
	if err != nil || known.stamp == stamp || r.Matches(stamp) {
		return
	}
	same := stamp.SameBytes(r.Stamp())
	stamp.Outlast()
	if !same && !stamp.Vouches(fd) {
		// An equal sum could mean a write that has yet to move its bytes.
		// No stamp is kept, so that the next request looks again.
		stamp = disk.Stamp{}
	} else if r.Flags&ledger.Summed != 0 && stamp.Size == r.Size {
		sum, err := checksum.File(fd, stamp.Size)
		same = err == nil && sum == r.Sum
	}
	if same {
		r.SetStamp(stamp)
		st.put(name, r)
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if delete(st.strays, name); !same {
		st.strays[name] = stray{stamp, cmp.Or(known.since, time.Now())}
	}
}
