package mirror

// This file applies the log to the view, and tells the Observer.

import (
	"context"
	"time"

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
		}
		s, entries := m.admit(m.view, batch.Data)
		for len(entries) > 0 {
			entries = entries[m.applySome(entries):]
		}
		m.mu.Lock()
		m.cursor.Offset = batch.End
		m.mu.Unlock()
		if s.run == m.outbox.run {
			m.outbox.shown.Store(max(s.number, m.outbox.shown.Load()))
		}
	}
	return nil
}

// admit returns the entries that a batch puts into effect.
func (m *Mirror) admit(v *view, batch []byte) (serial, []Entry) {
	m.entries = m.entries[:0]
	s, err := parseBatch(batch, func(e Entry) { m.entries = append(m.entries, e) })
	if err != nil {
		m.Log.Warn().Err(err).Str("namespace", m.Namespace).Msg("skipped part of the catalog")
	}
	return s, v.admit(s, m.entries)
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
		if m.view.witnessing && len(m.view.affected) > 0 {
			m.noteUnheard(&c, m.view.affected)
		}
	}
	m.CarriedOut(len(m.view.moves))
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

// CarriedOut is for the Observer's Rebuilt, as it catches up with Moves.
func (m *Mirror) CarriedOut(moves int) { m.movesSeen.Store(uint64(moves)) }

// clockSkew is how far another node's clock is allowed to be behind.
const clockSkew = 5 * time.Second

// rebuild reads the whole log aside, so that no caller sees time run backwards.
func (m *Mirror) rebuild(ctx context.Context) error {
	sent := m.outbox.sentVersion.Load()
	restart := func() *view {
		v := newView(m.Node)
		// Those concerned by the entries that the old view has had are known.
		if v.concernsAfter = m.view.highest[m.Node]; !m.built {
			v.concernsAfter = m.outbox.firstVersion.Load() - 1 // all ones if there is none
		}
		return v
	}
	fresh, cursor, page := restart(), catalog.Cursor{}, catalog.Page{More: true}
	for page.More {
		var err error
		m.Counters.Reads.Add(1)
		if page, err = m.Catalog.Read(ctx, m.Namespace, cursor); err != nil {
			return err
		}
		if page.Epoch != cursor.Epoch {
			fresh, cursor = restart(), catalog.Cursor{Epoch: page.Epoch}
		}
		for _, batch := range page.Batches {
			_, entries := m.admit(fresh, batch.Data)
			for _, e := range entries {
				// A version is about the time of day.
				fresh.witnessing = m.HearingTime > 0 && time.Since(time.Unix(0, int64(e.Version))) < m.HearingTime+clockSkew
				if c := fresh.apply(e); fresh.witnessing && len(fresh.affected) > 0 {
					m.mu.Lock()
					m.noteUnheard(&c, fresh.affected)
					m.mu.Unlock()
				}
			}
			cursor.Offset = batch.End
		}
	}
	m.mu.Lock()
	for node := range m.view.concerned {
		fresh.concerned[node] = 0
	}
	fresh.concernsAfter, fresh.concerns, fresh.witnessing = 0, m.view.concerns, m.HearingTime > 0
	for node := range fresh.concerned {
		fresh.concern(node)
	}
	m.view, m.cursor, m.built = fresh, cursor, true
	m.mu.Unlock()
	m.Observer.Rebuilt(page.Lineage, sent)
	m.CarriedOut(len(fresh.moves))
	m.outbox.shown.Store(max(fresh.runs[m.outbox.run], m.outbox.shown.Load()))
	m.WakeAll()
	return nil
}
