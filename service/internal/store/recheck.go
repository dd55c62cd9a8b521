package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/local"
)

// modification is what is known of an original that was changed without DYAD.
type modification struct {
	// stamp is the file as it was found to differ, or zero to look again.
	stamp disk.Stamp
	since time.Time
}

// Modified lists the originals that are not served until they are published again.
func (d *Dir) Modified() (all []local.Pending) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name, m := range d.modified {
		all = append(all, local.Pending{Path: d.File(name).Path, Since: m.since, Reason: "it was changed without DYAD; `dyad publish` publishes it again"})
	}
	return all
}

func (l Locked) forgetModification() {
	l.Dir.mu.Lock()
	defer l.Dir.mu.Unlock()
	delete(l.Dir.modified, l.Name)
}

// ForgetIfGone withdraws a file of this node's that was removed without DYAD.
// The caller commits the Space.
func (f File) ForgetIfGone() error {
	l := f.Lock()
	defer l.Unlock()
	if r := l.Record(); !r.Owned() || l.Draft() != nil || !l.IsGone() {
		return nil
	}
	return l.Forget(false)
}

// Recheck looks at a file of this node's that no longer matches its record.
// One that is gone is withdrawn. One that only got another link is as good as
// before; any other is not served until it is published again. The caller
// commits the Space.
func (f File) Recheck(ctx context.Context) {
	d := f.Dir
	d.mu.Lock()
	_, busy := d.rechecking[f.Name]
	d.rechecking[f.Name] = struct{}{}
	known := d.modified[f.Name]
	d.mu.Unlock()
	if busy {
		return
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.rechecking, f.Name)
	}()

	r, fd, stamp := f.openMismatch()
	if fd < 0 {
		return
	}
	defer unix.Close(fd)
	if stamp == known.stamp {
		return
	}
	same := stamp.SameBytes(r.Stamp())
	stamp.Settle(f.Path)
	if sample, _ := disk.Probe(fd); !same && (sample.Stamp != stamp || !sample.Stable()) {
		// An equal sum could mean a write that has yet to move its bytes.
		stamp = disk.Stamp{}
	} else if r.Flags&ledger.Summed != 0 && stamp.Size == r.Size {
		var err error
		if same, err = d.store.hasSum(ctx, fd, stamp.Size, r.Sum, nil); err != nil {
			return
		}
	}

	l := f.Lock()
	defer l.Unlock()
	now := l.Record()
	switch {
	case now.Version != r.Version || l.Draft() != nil:
	case same:
		now.SetStamp(stamp)
		l.putOrLog(now)
		l.forgetModification()
	default:
		d.mu.Lock()
		defer d.mu.Unlock()
		d.modified[f.Name] = modification{stamp, cmp.Or(known.since, time.Now())}
	}
}

// openMismatch opens a regular file that differs from its record in its stamp,
// or returns -1. It withdraws one that is gone.
func (f File) openMismatch() (r ledger.Record, fd int, stamp disk.Stamp) {
	l := f.Lock()
	defer l.Unlock()
	if r = l.Record(); !r.Owned() || r.IsDir() || l.Draft() != nil {
		return r, -1, stamp
	}
	fd, stamp, err := disk.OpenToRead(f.Path)
	gone := failure.IsAbsent(err)
	switch {
	case errors.Is(err, unix.ELOOP):
		stamp, _ = disk.Lstat(f.Path)
		gone = !r.Stamp().IsLink() || !r.Matches(stamp)
	case err != nil:
	case stamp.IsRegular() && r.State == ledger.Original && !r.Matches(stamp):
		return r, fd, stamp
	default:
		unix.Close(fd)
		gone = !r.Matches(stamp)
	}
	if gone {
		if err := l.Forget(false); err != nil {
			f.Dir.store.Log.Error().Msg(failure.At(f.Path, err).Text)
		}
	}
	return r, -1, stamp
}
