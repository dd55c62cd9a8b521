package mirror

// A view remembers what is gone only for as long as some node may need it. The
// log falls into generations. When a node's ledger has caught up with the start
// of one, the node says so in a Settled entry, and what was kept for it from
// before can go. All this follows from the log, so every view forgets alike.

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// A generation has at least minEntries, and entriesPerMember for each Settled entry that it causes.
	minEntries       = 4096
	entriesPerMember = 64
	// keptStarts is how many generations late a Settled entry may come.
	keptStarts = 256
)

type generation uint32

// dated is something that a view keeps, with the generation that it is from.
type dated[T any] struct {
	value T
	from  generation
}

type generations struct {
	generation generation
	// left counts down its entries.
	left int
	// starts holds the versions of the entries that ended the latest ones. They tell
	// a Settled entry of this log from one that was put back from another.
	starts []uint64
	// forgotten is the highest version that has been dropped from withdrawn.
	forgotten uint64
}

func (v *view) applySettled(e *Entry) {
	if age := uint64(v.generation) - e.Ref; age < uint64(len(v.starts)) && v.starts[len(v.starts)-1-int(age)] == e.Sum {
		m := v.member(e.Owner)
		m.settled = max(m.settled, generation(e.Ref))
	}
}

// count starts a generation when one is due. Its length keeps the work for each entry constant.
func (v *view) count(e *Entry) {
	if v.left--; v.left > 0 {
		return
	}
	v.generation++
	v.starts = append(v.starts[max(0, len(v.starts)+1-keptStarts):], e.Version)
	kept := v.forgetMoves() + v.forgetForMembers() + v.forgetWithdrawals() + v.forgetRounds() + v.forgetRuns()
	v.relinked = keep(v.relinked, func(_ event, s *stored) bool { return len(v.places[s]) > 0 })
	v.left = max(minEntries, entriesPerMember*len(v.members), (v.top.size()+kept)/4)
}

// keep returns a new map, since Go's do not shrink.
func keep[K comparable, V any](all map[K]V, wanted func(K, V) bool) map[K]V {
	kept := map[K]V{}
	for key, value := range all {
		if wanted(key, value) {
			kept[key] = value
		}
	}
	return kept
}

// isRecent says that calls and entries that are under way may depend on what is from g.
func (v *view) isRecent(g generation) bool { return g+1 >= v.generation }

func (v *view) isKeptFor(m *member, g generation) bool { return v.isRecent(g) || g >= m.settled }

func (v *view) forgetForMembers() (kept int) {
	for _, m := range v.members {
		m.displaced = keep(m.displaced, func(_ uint64, d dated[uint64]) bool { return v.isKeptFor(m, d.from) })
		m.lost = keep(m.lost, func(_ uint64, from generation) bool { return v.isKeptFor(m, from) })
		m.refused = keep(m.refused, func(_ uint64, r dated[unix.Errno]) bool { return v.isKeptFor(m, r.from) })
		m.past = slices.Clone(slices.DeleteFunc(m.past, func(s dated[standing]) bool { return !v.isKeptFor(m, s.from) }))
		if len(m.hidden) > 0 && !v.isKeptFor(m, m.stopped) {
			for _, name := range m.hidden {
				v.hidden[name]--
			}
			m.hidden = nil
		}
		kept += len(m.displaced) + len(m.lost) + len(m.refused) + len(m.past) + len(m.hidden)
	}
	v.hidden = keep(v.hidden, func(_ uint64, owners int32) bool { return owners > 0 })
	return kept
}

// forgetWithdrawals keeps those of names that a node may yet put back after a Stop.
func (v *view) forgetWithdrawals() int {
	v.withdrawn = keep(v.withdrawn, func(name uint64, w dated[uint64]) bool {
		if v.isRecent(w.from) || v.hidden[name] > 0 {
			return true
		}
		v.forgotten = max(v.forgotten, w.value)
		return false
	})
	return len(v.withdrawn)
}

// forgetMoves keeps the renames that a node has yet to repeat on files of its own.
// It needs none for its copies, which it drops if their names have gone.
func (v *view) forgetMoves() int {
	if len(v.moves) == 0 {
		return 0
	}
	owners := v.laggingOwners()
	misses := func(node string, move *Moved) bool {
		m := v.members[node]
		return m != nil && move.from >= m.settled && !m.during(move.Number).away
	}
	v.moves = slices.Clone(slices.DeleteFunc(v.moves, func(move Moved) bool {
		nodes := []string{move.By, move.Source.Owner, move.Target.Owner}
		if move.Source.Dir || move.Target.Dir {
			nodes = append(nodes, owners...)
		}
		return !v.isRecent(move.from) && !slices.ContainsFunc(nodes, func(node string) bool { return misses(node, &move) })
	}))
	return len(v.moves)
}

// laggingOwners returns the nodes that have names, or are writing some, and have not settled lately.
func (v *view) laggingOwners() (nodes []string) {
	lags := func(m *member) bool { return !v.isRecent(m.settled) }
	if !slices.ContainsFunc(slices.Collect(maps.Values(v.members)), lags) {
		return nil
	}
	owns := make([]bool, len(v.owners))
	v.top.walk(func(_ place, s *stored, _ *directory) bool {
		if s != nil {
			owns[s.owner] = true
		}
		return true
	})
	writes := map[string]bool{}
	for id := range v.begun {
		writes[id.owner] = true
	}
	for node, m := range v.members {
		if i, stores := v.ownerIndex[node]; lags(m) && (stores && owns[i] || writes[node] || len(m.hidden) > 0) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// forgetRounds drops those of directories that have gone, once no ledger would put their events back.
func (v *view) forgetRounds() int {
	v.rounds = keep(v.rounds, func(_ string, r *round) bool {
		wanted := !r.isGone() || v.isRecent(r.changed)
		for id := range r.seen {
			wanted = wanted || v.isKeptFor(v.known(id.owner), r.changed)
		}
		for node := range r.earlier {
			wanted = wanted || v.isKeptFor(v.known(node), r.changed)
		}
		return wanted
	})
	return len(v.rounds)
}

// forgetRuns drops those that a later run of their node has followed.
func (v *view) forgetRuns() int {
	v.runs = keep(v.runs, func(_ uint64, r *run) bool { return v.isKeptFor(v.known(r.node), r.last) })
	return len(v.runs)
}

// settle tells the log when the Observer has heard of a new generation. It needs applying.
func (m *Mirror) settle() {
	v := m.view
	// Entries that are not queued yet may still need the renames since they were made.
	if own := v.members[m.Node]; own == nil || v.generation <= max(own.settled, m.settled) || len(v.starts) == 0 || m.outbox.unqueued.Load() > 0 {
		return
	}
	m.settled = v.generation
	m.Observer.Settling()
	m.Queue(Entry{Item: Item{Kind: Settled, Version: 1, Sum: v.starts[len(v.starts)-1]}, Ref: uint64(v.generation)})
	m.Send()
}
