package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// change is a state that a name was given. It may be seen from when it began,
// until a later one has settled.
type change struct {
	version
	verb string
	node int
	// earlier are the nodes that wrote or renamed the version before a rename brought it here.
	earlier []int
	// settled is when it returned or, where it took the name over, when the
	// catalog had told the former owner and its leases had run out.
	began, settled time.Time
}

// history is what "Freshness" needs to know of one name.
type history struct {
	// turn is held by the one writer of the name.
	turn sync.Mutex

	mu      sync.Mutex
	changes []change
	lagging time.Time
}

func newHistory() *history { return &history{changes: []change{{node: -1, settled: time.Now()}}} }

func (h *history) begin(verb string, node int, v version, earlier ...int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes = append(h.changes, change{version: v, verb: verb, node: node, earlier: earlier, began: time.Now()})
}

// settle allows the last change that much lag, and any that an earlier one has left.
func (h *history) settle(lag time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if due := time.Now().Add(lag); due.After(h.lagging) {
		h.lagging = due
	}
	h.changes[len(h.changes)-1].settled = h.lagging
}

func (h *history) last() change {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.changes[len(h.changes)-1]
}

// allowed returns what a call that began then, and has just ended, may have
// seen. All but the first overlapped it.
func (h *history) allowed(began time.Time) []change {
	h.mu.Lock()
	defer h.mu.Unlock()
	first := len(h.changes) - 1
	for h.changes[first].settled.IsZero() || h.changes[first].settled.After(began) {
		first--
	}
	return slices.Clone(h.changes[first:])
}

const clock = "15:04:05.000000"

func (h *history) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var text strings.Builder
	for _, c := range h.changes[max(0, len(h.changes)-8):] {
		fmt.Fprintf(&text, "\n%s to %s: %s %v on node %d", c.began.Format(clock), c.settled.Format(clock), c.verb, c.version, c.node)
	}
	return text.String()
}

func TestHistoryAllowsOnlyFreshVersions(t *testing.T) {
	h := newHistory()
	expect := func(began time.Time, want ...int64) {
		t.Helper()
		var got []int64
		for _, c := range h.allowed(began) {
			got = append(got, c.id)
		}
		if !slices.Equal(got, want) {
			t.Errorf("allowed %v, want %v", got, want)
		}
	}
	early := time.Now()
	h.begin("write", 0, version{id: 1})
	expect(time.Now(), 0, 1)
	h.settle(0)
	expect(time.Now(), 1)
	expect(early, 0, 1)
}
