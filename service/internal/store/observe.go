package store

// This file keeps the ledger in step with what the catalog says.

import (
	"maps"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// observer is a Space's mirror.Observer.
type observer struct{ *Space }

func (o observer) Applied(c *mirror.Change) {
	var askedIn *Dir
	if c.Owner == o.Node && c.IsRequest() {
		asked, _ := o.askedIn.LoadAndDelete(c.Version)
		askedIn, _ = asked.(*Dir)
	}
	o.countChange(c)
	o.outlastTrees(c)
	switch c.Kind {
	case mirror.File, mirror.Link, mirror.Claim, mirror.Withdraw, mirror.Remove:
		o.noteTwin(c)
		o.nameChanged(c, c.Name)
		for _, alias := range c.Aliases {
			o.nameChanged(c, alias)
		}
		if c.Replaced.Version != 0 {
			o.outlastListings(c.Name, c.Aliases...)
		}
		if c.Owner != o.Node && c.Flags&mirror.Conditional != 0 {
			o.turns.taken(c.Name)
		}
	case mirror.Dir:
		o.dirPublished(c, askedIn)
	case mirror.RemoveDir:
		for _, d := range o.allDirs() {
			d.File(c.Name).dirRemoved(d == askedIn || c.Replaced.Owner == o.Node)
		}
	case mirror.Move, mirror.HardLink:
		if c.Moved != nil {
			o.carryOut(c.Moved, askedIn)
		}
	case mirror.EndLease:
		if c.Text == o.Node && c.Owner != o.Node {
			o.EndLeases()
		}
	case mirror.TaskBegin, mirror.TaskEnd, mirror.Seal:
		o.dropObsoleteEvents(c.Name)
	case mirror.Save, mirror.Replicate:
		o.store.learnRules(c.Rule())
	}
	o.store.Keeper.Changed(o.Space, c)
}

// nameChanged is for one name that has gained or lost a version.
func (sp *Space) nameChanged(c *mirror.Change, name string) {
	removed := c.Kind == mirror.Withdraw || c.Kind == mirror.Remove
	if removed || c.Owner == sp.Node && c.Kind != mirror.Claim {
		sp.dropPartials(name, false)
	}
	for _, d := range sp.DirsWith(name) {
		switch f, r := d.File(name), d.table.Get(name); {
		case r.Version == 0:
		case r.IsDir():
			if removed && !sp.IsDir(name) || c.Kind == mirror.Withdraw && c.Ref == r.Version {
				f.dirRemoved(false)
			}
		case sp.isEntryOf(r, c.Entry) && r.State != ledger.Withdrawn:
			f.accepted(c)
		case r.Owned() && r.Flags&ledger.Logged == 0:
			// This node's own entry is still to come, and will win or be refused.
			if c.Owner == sp.Node && !removed {
				f.accepted(c)
			}
		case name != c.Name && c.Owner == sp.Node && r.Owned():
			// It is this very file, or has been replaced by it.
		default:
			f.overtaken(r.Version, removed)
		}
	}
}

// accepted is for a version of this node's that the log has taken.
func (f File) accepted(c *mirror.Change) {
	if f.edit() != nil {
		l := f.Lock()
		l.editAccepted(c)
		l.Unlock()
	}
	f.Dir.noteLogged(f.Name, c.Version)
	if len(c.Aliases) > 0 && c.Owner == f.Dir.store.Node && f.Name == c.Name {
		f.relink(c.Version, c.Aliases)
	}
}

func (o observer) Refused(c *mirror.Change) {
	if c.Owner != o.Node {
		o.turns.makeWayFor(c.Name)
		return
	}
	if o.askedIn.Delete(c.Version); c.Kind.IsRule() && c.Refusal == unix.EEXIST {
		o.store.ruleRefused(c.Rule())
	}
	for _, d := range o.DirsWith(c.Name) {
		switch f, r := d.File(c.Name), d.table.Get(c.Name); {
		case r.Version != c.Version:
		case r.State == ledger.Withdrawn:
			f.overtaken(r.Version, true)
		case r.State == ledger.Original && !r.IsDir() && o.Refusal(c.Version) != 0:
			l := f.Lock()
			l.refused(c.Version, c.Refusal)
			l.Unlock()
		}
	}
}

// Settling drops the events of directories that have gone, which the log is about to forget.
func (o observer) Settling() {
	o.events.mu.Lock()
	dirs := slices.Collect(maps.Keys(o.events.kept))
	o.events.mu.Unlock()
	for _, dir := range dirs {
		o.dropObsoleteEvents(dir)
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
	l.overtake(version, withdrawn)
}

func (l Locked) overtake(version uint64, withdrawn bool) {
	r := l.Record()
	if r.Version != version {
		return
	} else if r.Owned() {
		l.retire(version)
	}
	switch {
	// A write to an outdated file with several names would change the others.
	case (withdrawn || r.Flags&ledger.Linked != 0) && r.State != ledger.Withdrawn && !l.removeWithdrawn(r):
		// Without its record it would be taken for the user's own file.
		l.noteOrphan()
		r.State = ledger.Former
	case withdrawn, r.Flags&ledger.Linked != 0:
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
	if stamp, _ := disk.Lstat(l.Path); r.State == ledger.Identical || !r.Matches(stamp) {
		return true
	} else if l.beingWritten() {
		return false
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
		_ = sp.store.ledger.SetNote(sp.movesKey(), "")
	}
}

// Rebuilt puts back what the catalog has lost of this node's entries, unless a
// user removed the namespace.
func (o observer) Rebuilt(lineage, sent uint64) {
	notes, now := o.store.ledger, strconv.FormatUint(lineage, 16)
	before := notes.Note(o.lineageKey())
	removed := before != "" && before != "0" && before != now
	sent = max(sent, o.store.versions.first)
	o.forgetTrees()
	o.carryOutMissed()
	for _, d := range o.allDirs() {
		d.reconcile(sent, removed)
	}
	o.renewActivities()
	o.replayEvents(sent, removed)
	if o.Namespace == catalog.DefaultNamespace {
		o.replayRules()
	}
	o.store.Keeper.Rebuilt(o.Space)
	if err := notes.SetNote(o.lineageKey(), now); err != nil {
		o.Log.Error().Err(err).Msg("cannot record a change")
	}
	o.Send()
}

func (d *Dir) reconcile(sent uint64, namespaceRemoved bool) {
	for _, name := range d.table.Select(func(_ string, r *ledger.Record) bool {
		return r.Flags&ledger.Linked != 0 || r.Owned() && r.Flags&ledger.Logged == 0
	}) {
		if aliases := d.Space.Aliases(name); len(aliases) > 0 {
			if e, _ := d.Space.Lookup(name); e.Owner == d.store.Node {
				d.File(name).relink(e.Version, aliases)
			}
		}
	}
	for _, name := range d.table.Select(func(_ string, r *ledger.Record) bool { return r.Version != 0 && !r.IsDir() }) {
		if f := d.File(name); !f.reconcileEdit(sent) {
			f.reconcile(sent, namespaceRemoved)
		}
	}
	// Each directory comes after those in it.
	dirs := d.table.Select(func(_ string, r *ledger.Record) bool { return r.IsDir() })
	slices.Sort(dirs)
	for _, name := range slices.Backward(dirs) {
		d.File(name).reconcileDir(sent, namespaceRemoved)
	}
}

// reconcile compares a record with a catalog that has been read anew. This
// node's entries up to version sent should be in it.
func (f File) reconcile(sent uint64, namespaceRemoved bool) {
	r, sp := f.Record(), f.Dir.Space
	e, published := sp.Lookup(f.Name)
	displaced := r.Owned() && (sp.Lost(r.Version) || sp.Displaced(f.Name, r.Version))
	// A withdrawal that was sent during the reading may be in it already.
	withdrawing := r.State == ledger.Withdrawn && sp.Withdrawn(f.Name) != r.Version
	switch {
	case r.Version == 0:
	case published && sp.isEntryOf(r, e):
		f.Dir.noteLogged(f.Name, r.Version)
	case r.Version > sent && !displaced && (r.Owned() || withdrawing):
		// Its entry is on the way.
	case r.State == ledger.Withdrawn && published && sp.Withdraws(r, e):
		sp.Queue(withdrawal(f.Name, r.Version, r.Sum))
	case r.State == ledger.Withdrawn, sp.outdatesRecord(f.Name, r) && !published, namespaceRemoved && !r.Owned(), displaced && !published:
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
		f.replay(r)
	case !published && r.State != ledger.Identical:
		f.noteOrphan()
	}
}

// wasRemoved reports whether an entry has removed a name, of which the log has had a version.
func (sp *Space) wasRemoved(name string, version uint64) bool {
	_, published := sp.Lookup(name)
	return !published && (sp.Withdrawn(name) != 0 || version != 0 && sp.Forgotten(name, version))
}

// outdatesRecord reports whether an absent name has been removed since a record's version.
// The log never forgets that of an original before this node has heard of it.
func (sp *Space) outdatesRecord(name string, r ledger.Record) bool {
	return sp.Withdrawn(name) >= r.Version || !r.Owned() && sp.Forgotten(name, r.Version)
}

// replay puts a version back in a catalog that lacks it.
func (f File) replay(r ledger.Record) {
	if e, err := f.Entry(r); err == nil {
		e.Flags |= mirror.Replayed
		f.Dir.Space.Queue(e)
	}
}

// Withdraws reports whether a record is of a withdrawal that will remove e.
func (sp *Space) Withdraws(r ledger.Record, e mirror.Entry) bool {
	return r.State == ledger.Withdrawn && (e.Version == r.Sum || e.Owner == sp.Node && e.Version < r.Version)
}
