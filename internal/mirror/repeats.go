package mirror

// repeats keeps a batch or a request that arrives twice from counting twice.
// Only the goroutine that applies the log touches runs.
type repeats struct {
	runs map[uint64]*run
	// tokens holds those of the latest requests that were accepted.
	tokens latest[struct{}]
}

// run is one run of a node's mirror.
type run struct {
	node string
	// number is that of its last batch, which came in last.
	number uint64
	last   generation
	// unfinished holds its entries that wait for the rest of their group.
	unfinished []Entry
}

// admit returns the entries that take effect with a batch.
func (v *view) admit(s serial, entries []Entry) []Entry {
	if s.run == 0 || len(entries) == 0 {
		return entries
	}
	r := v.runs[s.run]
	if r == nil {
		r = &run{node: entries[0].Owner}
		v.runs[s.run] = r
	}
	if s.number <= r.number {
		return nil
	}
	r.number, r.last = s.number, v.generation
	whole := len(entries)
	for whole > 0 && entries[whole-1].Flags&Continued != 0 {
		whole--
	}
	ready := entries[:whole]
	if whole > 0 && r.unfinished != nil {
		ready, r.unfinished = append(r.unfinished, ready...), nil
	}
	r.unfinished = append(r.unfinished, entries[whole:]...)
	return ready
}

// latest is a map that keeps a key while up to latestKept others are added. The newer half comes first.
type latest[V any] [2]map[uint64]V

const latestKept = 1 << 16

func (l *latest[V]) get(key uint64) (V, bool) {
	if value, ok := l[0][key]; ok {
		return value, true
	}
	value, ok := l[1][key]
	return value, ok
}

func (l *latest[V]) add(key uint64, value V) {
	if l[0] == nil || len(l[0]) >= latestKept {
		l[0], l[1] = map[uint64]V{}, l[0]
	}
	l[0][key] = value
}

func (r *repeats) hasToken(token uint64) bool {
	_, ok := r.tokens.get(token)
	return ok
}
