package service

import (
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/settings"
)

// publish makes an open file, which stamp describes, the newest version of a
// name, unless it is that already. The caller holds the name's lock, and sees
// to it that the queued entry is sent.
func (st *store) publish(name string, fd int, stamp disk.Stamp, d *draft, flags ledger.Flags) error {
	began, old := time.Now(), st.Get(name)
	r := ledger.Record{State: ledger.Original, Flags: flags}
	r.SetStamp(stamp)
	if d.fsync {
		if err := unix.Fsync(fd); err != nil {
			return diskFailure("sync it", err)
		}
	}
	written := d.truncated.Load() || d.mapped.Load() || d.suspect || d.earlier.Flags&ledger.Unvouched != 0
	if !written && stamp.SameBytes(d.earlier.Stamp()) && d.earlier.Flags&ledger.Summed != 0 {
		r.Sum, r.Flags = d.earlier.Sum, flags|ledger.Summed
	} else if !st.svc.NoChecksum {
		sum, err := checksum.File(fd, stamp.Size)
		if now, _ := disk.Fstat(fd); now != stamp {
			return errMovedOn
		} else if err != nil {
			return diskFailure("read it to publish it", err)
		}
		r.Sum, r.Flags = sum, flags|ledger.Summed
	}
	if old.State != ledger.Unpublished && old.Matches(stamp) && r.Flags&old.Flags&ledger.Summed != 0 && r.Sum == old.Sum {
		return nil
	}
	err := st.enter(name, r)
	st.svc.metrics.publishTime.Observe(time.Since(began).Seconds())
	return err
}

// enter gives a record its version, and queues its entry once the ledger has it.
func (st *store) enter(name string, r ledger.Record) error {
	current, _ := st.space.Lookup(name)
	old := st.Get(name).Version
	r.Version = st.svc.nextVersion(max(current.Version, old, st.space.Withdrawn(name)))
	e, err := st.entry(name, r)
	if err == nil {
		err = st.Put(name, r)
	}
	if err != nil {
		return diskFailure("publish it", err)
	}
	st.retire(name, old)
	st.space.Queue(e)
	st.svc.metrics.filesPublished.Add(1)
	st.mu.Lock()
	delete(st.strays, name)
	st.mu.Unlock()
	st.space.expected.fulfil(name)
	return nil
}

// linkTarget reads a link, and makes an absolute target in this directory
// relative, since other nodes have the directory elsewhere.
func (st *store) linkTarget(name string) (target string, inside bool, err error) {
	if target, err = disk.Readlink(st.path(name)); err != nil {
		return "", false, err
	}
	if filepath.IsAbs(target) {
		dir, base := filepath.Split(target)
		if dir, err = settings.RealPath(dir); err != nil {
			return "", false, err
		}
		target = filepath.Join(dir, base)
		if _, ok := settings.Below(st.Root, target); ok {
			target, err = filepath.Rel(filepath.Dir(st.path(name)), target)
		}
	}
	return target, mirror.LinkStaysInside(name, target), err
}

// publishLink publishes a link that stays inside the directory. Any other
// stays local, and what the name was before is withdrawn.
func (st *store) publishLink(name string) error {
	stamp, err := disk.Lstat(st.path(name))
	r := st.Get(name)
	if err != nil || r.State != ledger.Unpublished && r.Matches(stamp) {
		return nil
	}
	if _, inside, err := st.linkTarget(name); err != nil || !inside {
		return st.forget(name, false)
	}
	r = ledger.Record{State: ledger.Original}
	r.SetStamp(stamp)
	return st.enter(name, r)
}

// forget drops the record of a file that has gone, and withdraws the name if
// this node owns it, or if evenCopy is set.
func (st *store) forget(name string, evenCopy bool) error {
	r := st.Get(name)
	next := ledger.Record{}
	if r.State == ledger.Withdrawn {
		next = ledger.Record{State: r.State, Version: r.Version, Sum: r.Sum}
	} else if r.State == ledger.Original || evenCopy && r.Version != 0 {
		next = ledger.Record{State: ledger.Withdrawn, Version: st.svc.nextVersion(r.Version), Sum: r.Version}
	}
	if err := st.Put(name, next); err != nil {
		return diskFailure("withdraw it", err)
	}
	if next.Version != 0 && r.State != ledger.Withdrawn {
		st.retire(name, r.Version)
		st.space.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.Withdraw, Version: next.Version}, Name: name, Ref: r.Version})
	}
	st.mu.Lock()
	delete(st.strays, name)
	st.mu.Unlock()
	return nil
}
