package mirror

// This file applies the log to the view, and tells the Observer.

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"dyad/catalog"
)

// absorb applies the part of a page that no other reading has applied.
func (m *Mirror) absorb(ctx context.Context, page catalog.Page) error {
	if err := acquire(ctx, m.applying); err != nil {
		return err
	}
	defer func() { <-m.applying }()
	if !m.built || page.Epoch != m.cursor.Epoch {
		return m.rebuild(ctx)
	}
	for _, batch := range page.Batches {
		if batch.End <= m.cursor.Offset {
			continue
		} else if isSnapshot(batch.Data) {
			// The entries that this node has missed are no longer kept.
			return m.rebuild(ctx)
		}
		m.entries = m.entries[:0]
		s, err := parseBatch(batch.Data, func(e Entry) { m.entries = append(m.entries, e) })
		m.warnOfSkipping(err)
		for entries := m.view.admit(s, m.entries); len(entries) > 0; {
			entries = entries[m.applySome(entries):]
		}
		m.mu.Lock()
		m.cursor.Offset = batch.End
		m.mu.Unlock()
		if s.run == m.outbox.run {
			m.outbox.shown.Store(max(s.number, m.outbox.shown.Load()))
		}
	}
	m.settle()
	return nil
}

func (m *Mirror) warnOfSkipping(err error) {
	if err != nil {
		m.Log.Warn().Err(err).Str("namespace", m.Namespace).Msg("skipped part of the catalog")
	}
}

// applySome applies one rename or link, or else all entries before the next, at
// one stroke. It returns how many.
func (m *Mirror) applySome(entries []Entry) (n int) {
	for n < len(entries) && entries[n].Kind != Move && entries[n].Kind != HardLink {
		n++
	}
	if n == 0 {
		n = 1
		defer m.Observer.Exclude(entries[0].Name, entries[0].Text)()
	}
	changes := m.changes[:0]
	m.mu.Lock()
	for _, e := range entries[:n] {
		c := m.view.apply(e)
		if c.Refusal == 0 || e.Owner == m.Node || e.Flags&Conditional != 0 {
			changes = append(changes, c)
		}
		if c.Refusal != 0 && c.Refusal != ignored && e.Owner == m.Node {
			m.refusals.add(e.Version, c.Refusal)
		}
		if m.view.witnessing && len(m.view.affected) > 0 {
			m.noteUnheard(&c, m.view.affected)
		}
	}
	m.CarriedOut(m.view.moveCount)
	m.mu.Unlock()
	for i := range changes {
		if changes[i].Refusal == 0 {
			m.Observer.Applied(&changes[i])
		} else {
			m.Observer.Refused(&changes[i])
		}
	}
	m.announce(changes)
	if len(changes) <= keptChanges {
		m.changes = changes
	}
	return n
}

// keptChanges bounds the buffer that one batch leaves to the next.
const keptChanges = 64

// CarriedOut is for the Observer's Rebuilt, as it catches up with Missed.
func (m *Mirror) CarriedOut(moves int) { m.movesSeen.Store(uint64(moves)) }

// clockSkew is how far another node's clock is allowed to be behind.
const clockSkew = 5 * time.Second

// rebuild reads the whole log aside, so that no caller sees time run backwards.
func (m *Mirror) rebuild(ctx context.Context) error {
	sent := m.outbox.sentVersion.Load()
	r := replay{fresh: func() *view {
		v := newView(m.Node)
		// Those concerned by the entries that the old view has had are known.
		if v.concernsAfter = m.view.known(m.Node).highest; !m.built {
			v.concernsAfter = m.outbox.firstVersion.Load() - 1 // all ones if there is none
		}
		return v
	}}
	r.restart()
	cursor, page := catalog.Cursor{}, catalog.Page{More: true}
	for page.More {
		var err error
		m.Counters.Reads.Add(1)
		if page, err = m.Catalog.Read(ctx, m.Namespace, cursor); err != nil {
			return err
		}
		if page.Epoch != cursor.Epoch {
			r.restart()
			cursor = catalog.Cursor{Epoch: page.Epoch}
		}
		for _, batch := range page.Batches {
			entries, err := r.take(batch.Data)
			m.warnOfSkipping(err)
			for _, e := range entries {
				m.applyAside(r.view, e)
			}
			cursor.Offset = batch.End
		}
	}
	m.show(r.view, cursor)
	m.Observer.Rebuilt(page.Lineage, sent)
	m.CarriedOut(r.moveCount)
	if own := r.runs[m.outbox.run]; own != nil {
		m.outbox.shown.Store(max(own.number, m.outbox.shown.Load()))
	}
	m.WakeAll()
	m.settled = 0
	m.settle()
	return nil
}

func (m *Mirror) applyAside(fresh *view, e Entry) {
	// A version is about the time of day.
	fresh.witnessing = m.HearingTime > 0 && time.Since(time.Unix(0, int64(e.Version))) < m.HearingTime+clockSkew
	if c := fresh.apply(e); fresh.witnessing && len(fresh.affected) > 0 {
		m.mu.Lock()
		m.noteUnheard(&c, fresh.affected)
		m.mu.Unlock()
	}
}

// show puts a view that was built aside in the place of the old.
func (m *Mirror) show(fresh *view, cursor catalog.Cursor) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for node := range m.view.concerned {
		fresh.concerned[node] = 0
	}
	fresh.concernsAfter, fresh.concerns, fresh.witnessing = 0, m.view.concerns, m.HearingTime > 0
	for node := range fresh.concerned {
		fresh.concern(node)
	}
	if cursor.Epoch != m.cursor.Epoch {
		m.refusals = latest[unix.Errno]{}
	}
	for version, refusal := range fresh.known(m.Node).refused {
		m.refusals.add(version, refusal.value)
	}
	m.view, m.cursor, m.built = fresh, cursor, true
}
