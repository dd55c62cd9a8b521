package store

// The names of a file with hard links share one version. Its owner has them all
// as hard links. Other nodes fetch each name by itself.

import (
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// repeatLink needs the locks that Exclude takes.
func (d *Dir) repeatLink(m *mirror.Moved) {
	from, to := Locked{d.File(m.From)}, Locked{d.File(m.To)}
	if r := from.Record(); m.Source.Owner == d.store.Node && r.Owned() && to.clear(true, false, m.Logged) {
		from.linkAs(to)
	}
}

// linkAs makes another name, which is free or has this very file, share its version.
func (l Locked) linkAs(other Locked) {
	r := l.Record()
	if stamp, _ := disk.Lstat(l.Path); r.Ctime == stamp.Ctime {
		// From now on the other names change it too.
		r.Ctime = 0
	}
	r.Flags |= ledger.Linked
	l.putOrLog(r)
	var err error
	if other.IsGone() {
		if err = other.Parent().makeDir(); err == nil {
			err = disk.Link(l.Path, other.Path)
		}
	}
	if err != nil {
		l.Dir.store.Log.Error().Err(err).Str("path", other.Path).Msg("cannot make a hard link")
		return
	}
	old := other.Record()
	r.Flags, r.Holder = r.Flags&^(ledger.Begun|ledger.Held)|old.Flags&(ledger.Begun|ledger.Held), old.Holder
	other.retire(old.Version)
	other.putOrLog(r)
	other.forgetModification()
}

// relink gives a file's other names the version that this node has published under one.
func (f File) relink(version uint64, aliases []string) {
	for _, name := range aliases {
		l, other := lockBoth(f, f.Dir.File(name))
		r := l.Record()
		stamp, _ := disk.Lstat(other.Path)
		switch x := other.edit(); {
		case r.Version != version || !r.Owned():
		case stamp.Inode == r.Inode:
			if l.linkAs(other); x != nil && x.Proposed == 0 {
				x.Base = baseOf(r)
			}
		case other.clear(false, false, version):
			l.linkAs(other)
		}
		l.Unlock()
		other.Unlock()
	}
}

func lockBoth(a, b File) (Locked, Locked) {
	if a.Path < b.Path {
		return a.Lock(), b.Lock()
	}
	second := b.Lock()
	return a.Lock(), second
}
