package leader

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// A request is answered at once, or woken later, if and only if a batch past its offset has one of its slots.
func TestAwaitingWakesForTheWantedBatchesAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() []slot { return []slot{slot(random.IntN(20)), slot(random.IntN(20))} }
	var a awaiting
	a.unpark([]slot{0}, a.park([]slot{0}, 0, 0))
	var batches [][]slot
	add := func() {
		batches = append(batches, append(some(), everyBatch))
		a.appended(batches[len(batches)-1], uint64(len(batches)))
	}
	for range 2000 {
		wanted, from := some(), max(0, len(batches)-random.IntN(4))
		if random.IntN(10) == 0 {
			wanted = []slot{everyBatch}
		}
		due := func() bool {
			return slices.ContainsFunc(slices.Concat(batches[from:]...), func(s slot) bool { return slices.Contains(wanted, s) })
		}
		wake := a.park(wanted, offsetOf(uint64(from)), uint64(len(batches)))
		if (wake == nil) != due() {
			t.Fatalf("%v after %v is parked: %v", wanted, batches[from:], wake != nil)
		}
		if add(); wake != nil && (len(wake) > 0) != due() {
			t.Fatalf("%v after %v is woken: %v", wanted, batches[from:], len(wake) > 0)
		}
		if a.unpark(wanted, wake); len(a.parked) > 0 {
			t.Fatalf("%v stay parked", a.parked)
		}
	}
}

func TestBatchesFromBeforeTheFirstKeysMayHaveAny(t *testing.T) {
	var a awaiting
	a.appended([]slot{everyBatch, 7}, 1)
	if a.park([]slot{7}, offsetOf(0), 1) != nil || a.park([]slot{8}, offsetOf(1), 1) == nil {
		t.Error("a request that is behind waits, or one that is not does not")
	}
}
