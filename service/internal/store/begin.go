package store

// Under --posix an absent name is an error, but one that is being written is
// waited for, and can be claimed only once. So the log has a Begin entry for a
// draft without a version, unless its node holds a lease on creating, and none has one on its tree.
//
// In either mode a draft that lasts gets one, from which waiting readers learn
// where its bytes are. Without --posix that entry claims nothing.

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/mirror"
)

// inheritTime is how long a claim outlasts a restart of its node's service unused.
const inheritTime = 2 * time.Second

// Announce returns once other nodes would wait for a name that is being written
// here for the first time.
func (f File) Announce(ctx context.Context) error {
	if f.Dir.store.Posix && f.Dir.Space.createsUnannounced() && !f.Dir.Space.IsInLeasedTree(f.Name) || !f.announce(true) {
		return nil
	}
	return f.Dir.Space.Commit(ctx, false)
}

// announce reports whether it has queued a Begin entry. Unless that claims the name, it is advisory.
func (f File) announce(claims bool) bool {
	l := f.Lock()
	defer l.Unlock()
	if _, published := f.Dir.Space.Lookup(f.Name); published || !l.beingWritten() {
		return false
	}
	if claims || l.Dir.store.Posix {
		l.begin(0)
	} else {
		l.begin(mirror.Advisory)
	}
	return true
}

// Advertise queues the Begin entry of a draft that has lasted, if it needs one.
func (f File) Advertise() {
	if f.announce(false) {
		f.Dir.Space.Send()
	}
}

// begin queues a Begin entry, and returns its version, or zero if the name has one.
func (l Locked) begin(flags mirror.Flags) uint64 {
	d := l.Dir
	e := mirror.Entry{Item: mirror.Item{Kind: mirror.Begin, Version: d.store.NewVersion(0), Flags: flags, Sum: rand.Uint64()}, Name: l.Name}
	d.mu.Lock()
	_, begun := d.begun[l.Name]
	if !begun {
		d.begun[l.Name] = e.Version
	}
	d.mu.Unlock()
	if begun {
		return 0
	}
	d.Space.Queue(e)
	d.Space.endInherited(l.Name)
	return e.Version
}

// Reserve claims a name for this node, or fails with EEXIST. The claim ends with
// the name's draft, or with EndBegin.
func (f File) Reserve(ctx context.Context) error {
	l := f.Lock()
	if l.adoptBegin() {
		l.Unlock()
		return nil
	}
	version := l.begin(mirror.Exclusive | mirror.Strict)
	l.Unlock()
	if version == 0 {
		return failure.Plain(unix.EEXIST)
	}
	err := f.Dir.Space.Commit(ctx, false)
	if refusal := f.Dir.Space.Refusal(version); refusal != 0 {
		err = failure.Plain(refusal)
	}
	if err != nil {
		f.endBegin(version)
	}
	return err
}

// adoptBegin takes up the last run's claim on the name, for a request that is repeated.
func (l Locked) adoptBegin() bool {
	d := l.Dir
	version := d.Space.SoleBegin(l.Name)
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, begun := d.begun[l.Name]; begun {
		return false
	} else if _, inherited := d.Space.inherited.LoadAndDelete(version); !inherited {
		return false
	}
	d.begun[l.Name] = version
	return true
}

// inheritBegin keeps a claim of the last run's, until the program that made it
// has had time to ask again, or to make its file.
func (sp *Space) inheritBegin(version uint64, name string) {
	if _, known := sp.inherited.LoadOrStore(version, name); known {
		return
	}
	sp.store.Background.After(inheritTime, func() {
		if _, unused := sp.inherited.LoadAndDelete(version); unused {
			sp.announceDrafts()
			sp.queueEnd(version)
			sp.Send()
		}
	})
}

// endInherited is for a name that this node has begun again, or published.
func (sp *Space) endInherited(name string) {
	sp.inherited.Range(func(version, claimed any) bool {
		if claimed == name && sp.inherited.CompareAndDelete(version, claimed) {
			sp.queueEnd(version.(uint64))
		}
		return true
	})
}

// Reservation returns what EndReservation needs to end the name's present claim.
func (f File) Reservation() uint64 {
	f.Dir.mu.Lock()
	defer f.Dir.mu.Unlock()
	return f.Dir.begun[f.Name]
}

// EndReservation ends a claim that no draft has taken over.
func (f File) EndReservation(version uint64) {
	l := f.Lock()
	defer l.Unlock()
	if !l.beingWritten() {
		f.endBegin(version)
	}
}

// EndBegin queues the end of the name's Begin entry, if it has one.
func (l Locked) EndBegin() { l.endBegin(l.Reservation()) }

func (f File) endBegin(version uint64) {
	d := f.Dir
	d.mu.Lock()
	current := version != 0 && d.begun[f.Name] == version
	if current {
		delete(d.begun, f.Name)
	}
	d.mu.Unlock()
	if current {
		d.Space.queueEnd(version)
	}
}

func (sp *Space) queueEnd(begin uint64) {
	sp.Queue(mirror.Entry{Item: mirror.Item{Kind: mirror.End, Version: sp.store.NewVersion(0)}, Ref: begin})
}

func (sp *Space) announceDrafts() {
	if !sp.store.Posix {
		return
	}
	for _, d := range sp.allDirs() {
		for _, name := range d.DraftNames() {
			d.File(name).announce(false)
		}
	}
}

// renewActivities is the part of Rebuilt that replaces the Begin and Lease entries
// of an earlier run, or of a log that may have lost some.
func (sp *Space) renewActivities() {
	stale, renewed := sp.OwnBegins(), map[string]bool{}
	for _, d := range sp.allDirs() {
		d.mu.Lock()
		begun := maps.Clone(d.begun)
		d.mu.Unlock()
		for name, version := range begun {
			if stale[version] == "" && sp.Heard(sp.Node, version) {
				d.File(name).endBegin(version)
			}
			delete(stale, version)
		}
		for _, name := range d.DraftNames() {
			// A program that has yet to make its file may be about to ask again.
			if f := d.File(name); !f.IsGone() {
				renewed[name] = true
				f.announce(false)
			}
		}
	}
	for version, name := range stale {
		hasVersion := slices.ContainsFunc(sp.allDirs(), func(d *Dir) bool {
			r := d.table.Get(name)
			return r.Owned()
		})
		if sp.store.Posix && !renewed[name] && !hasVersion && version <= sp.store.versions.first {
			sp.inheritBegin(version, name)
		} else {
			sp.queueEnd(version)
		}
	}
	sp.EndLeases()
	for _, lease := range sp.Leases() {
		if lease.Owner == sp.Node {
			sp.queueEndOfLease(sp.Node, lease.Version)
		}
	}
}
