package mirror

// A snapshot is a view, written as batches that replace the start of a log. Each
// part is snapshotFormat, its index, and records. A record is a tag, texts and
// numbers; restore.go reads them in the same order.

import (
	"context"
	"iter"

	"dyad/catalog"
	"dyad/internal/wire"
)

// Snapshots of versions 3 and 4 lack only tagRule.
const snapshotFormat, oldestSnapshot = 0x80 | format, 0x80 | 3

type tag byte

const (
	tagHead tag = iota + 1
	tagStart
	tagMember
	tagDisplaced
	tagLost
	tagRefused
	tagHidden
	tagPast
	tagWithdrawn
	tagRun
	tagUnfinished
	tagToken
	tagClaim
	tagLease
	tagBegin
	tagMove
	tagRound
	tagRunning
	tagGivenUp
	tagSeen
	tagEarlier
	tagDir
	tagFile
	tagAdvisoryBegin
	tagRule
)

func isSnapshot(batch []byte) bool {
	return len(batch) > 0 && batch[0] >= oldestSnapshot && batch[0] <= snapshotFormat
}

// Compact returns a snapshot of a log, for catalog.Host.
func Compact(ctx context.Context, log iter.Seq[[]byte]) ([][]byte, error) {
	r := replay{fresh: func() *view {
		v := newView("")
		v.handlers = map[*stored][]handler{}
		return v
	}}
	r.restart()
	for batch := range log {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// Every mirror skips what is damaged alike, and says so.
		entries, _ := r.take(batch)
		for _, e := range entries {
			r.apply(e)
		}
	}
	return r.snapshot(), nil
}

type snapshotWriter struct {
	*view
	parts [][]byte
	// inDir is the record of the directory that files are in. Each part repeats it,
	// so that the damage of one part loses no more than that.
	inDir []byte
	// links numbers the files that have several names.
	links map[*stored]uint64
}

type texts = []string

func (w *snapshotWriter) add(t tag, texts texts, numbers ...uint64) (record []byte) {
	if n := len(w.parts); n == 0 || len(w.parts[n-1]) > catalog.MaxBatch {
		w.parts = append(w.parts, append(wire.AppendNumber([]byte{snapshotFormat}, uint64(n)), w.inDir...))
	}
	part := &w.parts[len(w.parts)-1]
	b := append(*part, byte(t))
	for _, text := range texts {
		b = wire.AppendText(b, text)
	}
	for _, number := range numbers {
		b = wire.AppendNumber(b, number)
	}
	record, *part = b[len(*part):], b
	return record
}

func (w *snapshotWriter) addEntry(t tag, e *Entry, numbers ...uint64) {
	w.add(t, texts{string(e.Append(StartBatch(nil, e.Owner)))}, numbers...)
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func (v *view) snapshot() [][]byte {
	w := snapshotWriter{view: v, links: map[*stored]uint64{}}
	w.add(tagHead, nil, uint64(v.generation), uint64(v.left), v.forgotten, uint64(v.moveCount), uint64(v.events), bit(v.stopped))
	for _, start := range v.starts {
		w.add(tagStart, nil, start)
	}
	for node, m := range v.members {
		w.addMember(node, m)
	}
	for name, by := range v.withdrawn {
		w.add(tagWithdrawn, nil, name, by.value, uint64(by.from))
	}
	w.addRepeats()
	w.addActivities()
	for _, m := range v.moves {
		w.add(tagMove, texts{m.By, m.From, m.To, m.Source.Owner, m.Target.Owner}, uint64(m.Number), m.ID, uint64(m.from),
			m.Source.Version, m.Target.Version, bit(m.Source.Dir), bit(m.Target.Dir), bit(m.Exchange), bit(m.Link))
	}
	for name, r := range v.rounds {
		w.addRound(name, r)
	}
	for _, r := range v.rules {
		w.addEntry(tagRule, new(r.Entry(1)))
	}
	w.addDir("", v.top)
	return w.parts
}

func (w *snapshotWriter) addMember(node string, m *member) {
	of := texts{node}
	w.add(tagMember, of, m.highest, bit(m.away), uint64(m.settled), uint64(m.stopped), uint64(m.noted))
	for name, d := range m.displaced {
		w.add(tagDisplaced, of, name, d.value, uint64(d.from))
	}
	for version, from := range m.lost {
		w.add(tagLost, of, version, uint64(from))
	}
	for version, r := range m.refused {
		w.add(tagRefused, of, version, uint64(r.value), uint64(r.from))
	}
	for _, name := range m.hidden {
		w.add(tagHidden, of, name)
	}
	for _, s := range m.past {
		w.add(tagPast, of, uint64(s.value.moves), s.value.highest, bit(s.value.away), uint64(s.from))
	}
}

func (w *snapshotWriter) addRepeats() {
	for id, r := range w.runs {
		w.add(tagRun, texts{r.node}, id, r.number, uint64(r.last))
		for i := range r.unfinished {
			w.addEntry(tagUnfinished, &r.unfinished[i], id)
		}
	}
	// The older half is full, so adding it first puts each token in its own half again.
	for _, half := range []int{1, 0} {
		for token := range w.tokens[half] {
			w.add(tagToken, nil, token)
		}
	}
}

func (w *snapshotWriter) addActivities() {
	for _, claim := range w.claims {
		w.addEntry(tagClaim, &claim)
	}
	for _, lease := range w.leases {
		w.addEntry(tagLease, &lease)
	}
	for name, ids := range w.begins {
		for _, id := range ids {
			t := tagBegin
			if w.advisory[id] {
				t = tagAdvisoryBegin
			}
			w.add(t, texts{name, id.owner}, id.version)
		}
	}
}

func (w *snapshotWriter) addRound(name string, r *round) {
	w.add(tagRound, texts{name, r.failure}, uint64(r.writers), uint64(r.begun), uint64(r.done), uint64(r.touched), uint64(r.changed), bit(r.sealed), bit(r.removed))
	for id := range r.running {
		w.add(tagRunning, texts{name, id.owner}, id.version)
	}
	for id, why := range r.lost {
		w.add(tagGivenUp, texts{name, id.owner, why}, id.version)
	}
	for id := range r.seen {
		w.add(tagSeen, texts{name, id.owner}, id.version)
	}
	for node, version := range r.earlier {
		w.add(tagEarlier, texts{name, node}, version)
	}
}

func (w *snapshotWriter) addDir(name string, d *directory) {
	w.inDir = nil
	w.inDir = w.add(tagDir, texts{name}, d.Changed, d.Reshaped)
	if d.made != nil {
		w.addFile("", d.made)
	}
	for base, s := range d.files {
		w.addFile(base, s)
	}
	for base, sub := range d.subdirs {
		w.addDir(Join(name, base), sub)
	}
}

// addFile takes an empty base for the directory's own entry.
func (w *snapshotWriter) addFile(base string, s *stored) {
	owner := w.owners[s.owner]
	if w.places[s] != nil && w.links[s] == 0 {
		w.links[s] = uint64(len(w.links) + 1)
	}
	var handlers []byte
	for _, h := range w.handlers[s] {
		if h.version == s.Version {
			handlers = wire.AppendText(handlers, h.node)
		}
	}
	w.add(tagFile, texts{base, owner, w.texts[s], string(handlers)}, s.Version, uint64(s.Size), uint64(s.Mtime), s.Sum, uint64(s.Mode),
		uint64(s.Kind), uint64(s.Flags), w.links[s], bit(w.relinked[event{owner, s.Version}] == s))
}
