package draft

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var (
	simulationSeed = flag.Uint64("simulation.seed", 1, "the first seed of the simulation")
	simulationRuns = flag.Uint64("simulation.runs", 5000, "the number of seeds")
)

// moves are the lines that a run is made of. One that stands twice is twice as likely.
var moves = strings.Split(`P asks|P asks truncate|P asks truncate|P asks truncate task|P opens|P opens|P opens|P opens|P opens|P fails|`+
	`P writes 1|P writes 1|P writes 2|P closes|P closes|P closes|P closes|P tells|P tells|P tells|P tells|P tells|P forks C|`+
	`P exits|P exits|P dies|P was killed|P was killed|P was lost|summed|summed|sleep 1ms|sleep 300ms|sleep 2s|clock -1s|clock 1h|restart|`+
	`shortage begins|shortage ends|shortage ends|shortage ends|task succeeds|task fails`, "|")

// someMoves leaves out some of the mishaps and kinds of open, so that those which
// remain meet each other more often.
func someMoves(random *rand.Rand) []string {
	some := slices.Clone(moves)
	for _, word := range []string{"P fails", "P forks C", "P exits", "P dies", "P was lost", "summed", "clock", "restart", "shortage", "task ", "P writes"} {
		if random.IntN(2) == 0 {
			some = slices.DeleteFunc(some, func(move string) bool { return strings.HasPrefix(move, word) })
		}
	}
	if random.IntN(3) == 0 {
		for i, move := range some {
			if strings.HasPrefix(move, "P asks") {
				some[i] = strings.TrimSuffix(move, " task") + " task"
			}
		}
	}
	return some
}

func simulate(seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	w := newWorld(1)
	if random.IntN(2) == 0 {
		w.do("times 1s")
	}
	moves := someMoves(random)
	nextPID, live := 4, []int{1, 2, 3}[:1+random.IntN(3)]
	for steps := 5 + random.IntN(60); len(w.log) < steps && len(w.faults) == 0; {
		i := random.IntN(len(live))
		if p := w.processes[live[i]]; p != nil && p.phase == gone && nextPID < 20 {
			live[i], nextPID = nextPID, nextPID+1
		}
		move := moves[random.IntN(len(moves))]
		line := strings.Replace(strings.Replace(move, "P", strconv.Itoa(live[i]), 1), "C", strconv.Itoa(min(nextPID, 19)), 1)
		if w.do(line) && strings.Contains(move, "C") {
			live, nextPID = append(live, min(nextPID, 19)), nextPID+1
		}
	}
	if len(w.faults) == 0 {
		w.quiesce()
	}
	return w
}

// The checks are in the world: a close that succeeds is published, a failed
// writer's work is not, every wait ends, and no file is dropped in silence.
func TestSimulation(t *testing.T) {
	published, unfinished := 0, 0
	var shortest *world
	for seed := *simulationSeed; seed < *simulationSeed+*simulationRuns; seed++ {
		switch w := simulate(seed); {
		case len(w.faults) > 0 && (shortest == nil || len(w.log) < len(shortest.log)):
			shortest = w
		case w.isPublished():
			published++
		case w.draft != nil:
			unfinished++
		}
	}
	if shortest != nil {
		w := shrink(shortest)
		t.Fatalf("%s, in this script:\n%s", w.faults[0], strings.Join(w.log, "\n"))
	}
	if runs := int(*simulationRuns); published < runs/4 || unfinished < runs/100 {
		t.Errorf("of %d runs, only %d ended published and %d unfinished", runs, published, unfinished)
	}
}

// shrink leaves out the lines that a fault does not need.
func shrink(w *world) *world {
	for skipped := 0; skipped < len(w.log); skipped++ {
		shorter := newWorld(time.Nanosecond)
		for i, line := range w.log {
			if i != skipped && len(shorter.faults) == 0 {
				shorter.do(line)
			}
		}
		if len(shorter.faults) == 0 {
			shorter.quiesce()
		}
		if len(shorter.faults) > 0 {
			w, skipped = shorter, -1
		}
	}
	return w
}
