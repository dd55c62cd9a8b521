package mirror

// repeats keeps a batch or a request that arrives twice from counting twice.
// Only the goroutine that applies the log touches runs and unfinished.
type repeats struct {
	// runs holds the number of each run's last batch, and unfinished its entries
	// that wait for the rest of their group.
	runs       map[uint64]uint64
	unfinished map[uint64][]Entry
	// highest holds each node's highest version so far.
	highest map[string]uint64
	// tokens holds those of the latest requests that were accepted, in two generations.
	tokens [2]map[uint64]struct{}
}

// tokenGeneration is how many later requests a repeated one may come after.
const tokenGeneration = 1 << 16

func newRepeats() repeats {
	return repeats{runs: map[uint64]uint64{}, unfinished: map[uint64][]Entry{}, highest: map[string]uint64{}}
}

// admit returns the entries that take effect with a batch.
func (r *repeats) admit(s serial, entries []Entry) []Entry {
	if s.run == 0 {
		return entries
	} else if s.number <= r.runs[s.run] {
		return nil
	}
	r.runs[s.run] = s.number
	whole := len(entries)
	for whole > 0 && entries[whole-1].Flags&Continued != 0 {
		whole--
	}
	ready, waiting := entries[:whole], r.unfinished[s.run]
	if whole > 0 && waiting != nil {
		ready, waiting = append(waiting, ready...), nil
		delete(r.unfinished, s.run)
	}
	if whole < len(entries) {
		r.unfinished[s.run] = append(waiting, entries[whole:]...)
	}
	return ready
}

func (r *repeats) hasToken(token uint64) bool {
	_, newer := r.tokens[0][token]
	_, older := r.tokens[1][token]
	return newer || older
}

func (r *repeats) addToken(token uint64) {
	if r.tokens[0] == nil || len(r.tokens[0]) == tokenGeneration {
		r.tokens[0], r.tokens[1] = map[uint64]struct{}{}, r.tokens[0]
	}
	r.tokens[0][token] = struct{}{}
}
