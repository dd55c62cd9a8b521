package store

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// versionJitter spreads the versions of nodes that replace the same one.
const versionJitter = 1 << 16

// versions numbers what this node adds to the catalog. Each exceeds the node's
// earlier ones, across restarts too, and whichever it replaces. The time of day
// is only a lower bound, which keeps a node that has lost its ledger from
// repeating itself.
type versions struct {
	last atomic.Uint64
	// first exceeds every version of the earlier runs.
	first uint64
}

func (v *versions) next(after uint64) uint64 {
	for {
		last := v.last.Load()
		next := max(uint64(time.Now().UnixNano()), last+1)
		if next <= after {
			next = after + 1 + rand.Uint64N(versionJitter)
		}
		if v.last.CompareAndSwap(last, next) {
			return next
		}
	}
}

// NewVersion returns a version that exceeds after.
func (s *Store) NewVersion(after uint64) uint64 { return s.versions.next(after) }

// continueCounters goes on from the versions and the uses of copies in the ledger.
func (s *Store) continueCounters() {
	var highest, lastUse uint64
	for _, table := range s.ledger.Tables() {
		table.Select(func(_ string, r *ledger.Record) bool {
			if r.Owned() || r.State == ledger.Former || r.State == ledger.Withdrawn {
				highest = max(highest, r.Version)
			}
			if r.Cached() && !r.HasDraft() && r.Holder < 1<<63 {
				lastUse = max(lastUse, r.Holder)
			}
			return false
		})
	}
	for _, note := range s.ledger.Notes(eventPrefix) {
		_ = mirror.ParseBatch([]byte(note), func(e mirror.Entry) { highest = max(highest, e.Version) })
	}
	// Recovery withdraws a missing file with the version after its own.
	s.versions.first = s.versions.next(highest + 1)
	s.cache.uses.Store(lastUse)
}
