package store

// This file keeps the ledger in step with what the catalog says.

import (
	"strconv"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// observer is a Space's mirror.Observer.
type observer struct{ *Space }

func (o observer) Applied(e mirror.Entry) {
	if e.Kind >= mirror.TaskBegin {
		o.dropObsoleteEvents(e.Name)
		return
	}
	for _, d := range o.DirsWith(e.Name) {
		switch r := d.table.Get(e.Name); {
		case r.Version == 0:
		case o.isEntryOf(r, e) && r.State != ledger.Withdrawn:
			d.noteLogged(e.Name, e.Version)
		case r.Owned() && r.Flags&ledger.Logged == 0:
			// This node's own entry is still to come, and will win.
		default:
			d.File(e.Name).overtaken(r.Version, e.Kind == mirror.Withdraw)
		}
	}
}

func (o observer) Refused(e mirror.Entry) {
	for _, d := range o.DirsWith(e.Name) {
		if r := d.table.Get(e.Name); r.State == ledger.Withdrawn && r.Version == e.Version {
			d.File(e.Name).overtaken(r.Version, true)
		}
	}
}

func (sp *Space) isEntryOf(r ledger.Record, e mirror.Entry) bool {
	return r.Version == e.Version && (!r.Owned() || e.Owner == sp.Node)
}

func (d *Dir) noteLogged(name string, version uint64) {
	d.table.Amend(name, func(r *ledger.Record) {
		if r.Version == version {
			r.Flags |= ledger.Logged
		}
	})
}

// overtaken notes that a local version is no longer the published one. An
// outdated file stays until it is opened; a withdrawn one goes.
func (f File) overtaken(version uint64, withdrawn bool) {
	l := f.Lock()
	defer l.Unlock()
	r := l.Record()
	switch {
	case r.Version != version:
		return
	case withdrawn && r.State != ledger.Withdrawn && !l.removeWithdrawn(r):
		// Without its record it would be taken for the user's own file.
		l.noteOrphan()
		r.State = ledger.Former
	case withdrawn:
		r = withoutVersion(r)
	case r.State == ledger.Original:
		r.State = ledger.Former
	case r.State == ledger.Loaded:
		r.State = ledger.Copy
	default:
		return
	}
	l.putOrLog(r)
}

// removeWithdrawn reports false if the withdrawn version is still on disk.
func (l Locked) removeWithdrawn(r ledger.Record) bool {
	if stamp, _ := disk.Lstat(l.Path); r.State == ledger.Identical || !r.Matches(stamp) || l.beingWritten() {
		return true
	}
	err := disk.Remove(l.Path)
	return err == nil || failure.IsAbsent(err)
}

func (f File) noteOrphan() {
	f.Dir.mu.Lock()
	defer f.Dir.mu.Unlock()
	f.Dir.orphans[f.Name] = struct{}{}
}

func (sp *Space) lineageKey() string { return "lineage\x00" + sp.Namespace }

// forgetLineage is for a namespace that is closed, and has no files here.
func (sp *Space) forgetLineage() {
	if len(sp.store.ledger.Notes(sp.eventPrefix())) == 0 {
		_ = sp.store.ledger.SetNote(sp.lineageKey(), "")
	}
}

// Rebuilt puts back what the catalog has lost of this node's entries, unless a
// user removed the namespace.
func (o observer) Rebuilt(lineage, sent uint64) {
	notes, now := o.store.ledger, strconv.FormatUint(lineage, 16)
	before := notes.Note(o.lineageKey())
	removed := before != "" && before != "0" && before != now
	sent = max(sent, o.store.versions.first)
	for _, d := range o.allDirs() {
		for _, name := range d.table.Select(func(_ string, r *ledger.Record) bool { return r.Version != 0 }) {
			d.File(name).reconcile(sent, removed)
		}
	}
	o.replayEvents(sent, removed)
	if err := notes.SetNote(o.lineageKey(), now); err != nil {
		o.Log.Error().Err(err).Msg("cannot record a change")
	}
	o.Send()
}

// reconcile compares a record with a catalog that has been read anew. This
// node's entries up to version sent should be in it.
func (f File) reconcile(sent uint64, namespaceRemoved bool) {
	r, sp := f.Record(), f.Dir.Space
	e, published := sp.Lookup(f.Name)
	displaced := r.Owned() && sp.Displaced(f.Name, sp.Node, r.Version)
	// A withdrawal that was sent during the reading may be in it already.
	withdrawing := r.State == ledger.Withdrawn && sp.Withdrawn(f.Name) != r.Version
	switch {
	case r.Version == 0:
	case published && sp.isEntryOf(r, e):
		f.Dir.noteLogged(f.Name, r.Version)
	case r.Version > sent && !displaced && (r.Owned() || withdrawing):
		// Its entry is on the way.
	case r.State == ledger.Withdrawn && published && sp.Withdraws(r, e):
		sp.queueWithdrawal(f.Name, r.Version, r.Sum)
	case r.State == ledger.Withdrawn, sp.Withdrawn(f.Name) >= r.Version, namespaceRemoved && !r.Owned(), displaced && !published:
		f.overtaken(r.Version, true)
	case namespaceRemoved:
		l := f.Lock()
		if now := l.Record(); now.Version == r.Version {
			l.putOrLog(withoutVersion(now))
		}
		l.Unlock()
	case published && (e.Version >= r.Version || displaced):
		f.overtaken(r.Version, false)
	case r.Owned():
		if e, err := f.Entry(r); err == nil {
			e.Flags |= mirror.Replayed
			sp.Queue(e)
		}
	case !published && r.State != ledger.Identical:
		f.noteOrphan()
	}
}

// Withdraws reports whether a record is of a withdrawal that will remove e.
func (sp *Space) Withdraws(r ledger.Record, e mirror.Entry) bool {
	return r.State == ledger.Withdrawn && (e.Version == r.Sum || e.Owner == sp.Node && e.Version < r.Version)
}
