package ledger

import (
	"maps"
	"slices"

	"dyad/internal/wire"
)

// Table holds the records of one directory in one namespace, by name.
type Table struct {
	Namespace, Root string

	ledger  *Ledger
	records records
	// cached is the size of its Cached files, which the Ledger counts unless it is exempt.
	cached int64
	exempt bool
}

// Table returns a table, which is empty if it is new.
func (l *Ledger) Table(namespace, root string) *Table {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.table(namespace, root)
}

// Tables returns every table.
func (l *Ledger) Tables() []*Table {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Collect(maps.Values(l.tables))
}

// Drop forgets a table that is empty, and that nobody will use again.
func (l *Ledger) Drop(t *Table) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.tables, [2]string{t.Namespace, t.Root})
}

// Exempt leaves the table out of Ledger.CachedBytes.
func (t *Table) Exempt() {
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	if !t.exempt {
		t.exempt = true
		t.ledger.cached.Add(-t.cached)
	}
}

// CachedBytes is the size of its Cached files.
func (t *Table) CachedBytes() int64 {
	t.ledger.mu.RLock()
	defer t.ledger.mu.RUnlock()
	return t.cached
}

// Empty reports whether the table has no record.
func (t *Table) Empty() bool {
	t.ledger.mu.RLock()
	defer t.ledger.mu.RUnlock()
	return len(t.records.chains) == 0
}

func (l *Ledger) table(namespace, root string) *Table {
	key := [2]string{namespace, root}
	if l.tables[key] == nil {
		l.tables[key] = &Table{Namespace: namespace, Root: root, ledger: l}
	}
	return l.tables[key]
}

// Get returns the record of a name, or the zero Record.
func (t *Table) Get(name string) Record {
	t.ledger.mu.RLock()
	defer t.ledger.mu.RUnlock()
	if r := t.records.find(name); r != nil {
		return *r
	}
	return Record{}
}

// Put sets the record of a name. One that says nothing is removed.
func (t *Table) Put(name string, r Record) error {
	l, change := t.ledger, &r
	if r.State == Unpublished && r.Flags&(Begun|Held|Edited) == 0 {
		change = nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	old := t.records.find(name)
	if change == nil && old == nil {
		return nil
	}
	// An Amend may have come between the caller's Get and this.
	if old != nil && old.Version == r.Version {
		r.Flags |= old.Flags & Logged
	}
	l.record = t.appendChange(l.record[:0], name, change)
	err := l.write()
	if err == nil {
		t.set(name, change)
	}
	return err
}

// Amend changes the Holder or Flags of an existing record in memory alone,
// for what a restart can do without.
func (t *Table) Amend(name string, amend func(*Record)) {
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	if r := t.records.find(name); r != nil {
		amend(r)
	}
}

// Select returns the names whose records pass a test, which must not call
// the Ledger.
func (t *Table) Select(test func(name string, r *Record) bool) []string {
	t.ledger.mu.RLock()
	defer t.ledger.mu.RUnlock()
	var names []string
	for name, r := range t.records.all {
		if test(name, r) {
			names = append(names, name)
		}
	}
	return names
}

func (t *Table) set(name string, r *Record) {
	l, old := t.ledger, t.records.find(name)
	before := t.cached
	if old != nil && old.Cached() {
		t.cached -= old.Size
	}
	if r != nil && r.Cached() {
		t.cached += r.Size
	}
	if !t.exempt {
		l.cached.Add(t.cached - before)
	}
	switch {
	case r != nil && old != nil:
		*old = *r
	case r != nil:
		t.records.add(name, *r)
		l.live++
	case old != nil:
		t.records.remove(name)
		l.live--
	}
}

func (t *Table) appendChange(b []byte, name string, r *Record) []byte {
	kind := byte(kindPut)
	if r == nil {
		kind = kindDelete
	}
	b = wire.AppendText(wire.AppendText(wire.AppendText(append(b, kind), t.Namespace), t.Root), name)
	if r != nil {
		b = r.Append(b)
	}
	return b
}
