package trace

// This file arranges a Timeline for its three forms: events in rows, and arrows between them.

import (
	"cmp"
	"container/heap"
	"fmt"
	"time"

	"dyad/internal/text"
)

// tick is the finest time shown. Each bar lasts at least two, so that an arrow can lie inside it.
const tick = time.Microsecond

// track is all that the programs of one name, or the service, did on a node.
type track struct {
	node    int
	command string
	bars    []*bar
	// lanes is how many rows its bars take, since they may overlap.
	lanes int
}

// bar is an event in its place. Its times are in ticks.
type bar struct {
	*Event
	track      *track
	lane       int
	start, end int64
	// releasedBy is the Publish that ended a Wait, if the Timeline has it.
	releasedBy *bar
}

type layout struct {
	*Timeline
	tracks []*track
	// released holds the bars that have an arrow to them.
	released []*bar
	length   int64
}

func (t *Timeline) layout() *layout {
	type version struct {
		node   string
		number uint64
	}
	l, published := &layout{Timeline: t}, map[version]*bar{}
	for i, n := range t.Nodes {
		byCommand := map[string]*track{}
		for j := range n.Events {
			e := &n.Events[j]
			if byCommand[e.Command] == nil {
				byCommand[e.Command] = &track{node: i, command: e.Command}
				l.tracks = append(l.tracks, byCommand[e.Command])
			}
			b := &bar{Event: e, track: byCommand[e.Command], start: int64(e.Start / tick)}
			b.end, b.track.bars = max(int64(e.End()/tick), b.start+2), append(b.track.bars, b)
			if e.Kind == Publish {
				published[version{n.Name, e.Version}] = b
			}
		}
	}
	for _, k := range l.tracks {
		for _, b := range k.bars {
			if from := published[version{b.Peer, b.Version}]; b.Kind == Wait && from != nil {
				// The error of the clocks must not turn an arrow backward.
				b.releasedBy, b.end, l.released = from, max(b.end, from.start+3), append(l.released, b)
			}
			l.length = max(l.length, b.end)
		}
		k.assignLanes()
	}
	return l
}

// queue is a heap of bars.
type queue struct {
	bars   []*bar
	before func(a, b *bar) bool
}

func (q *queue) Len() int           { return len(q.bars) }
func (q *queue) Less(i, j int) bool { return q.before(q.bars[i], q.bars[j]) }
func (q *queue) Swap(i, j int)      { q.bars[i], q.bars[j] = q.bars[j], q.bars[i] }
func (q *queue) Push(b any)         { q.bars = append(q.bars, b.(*bar)) }

func (q *queue) Pop() any {
	last := q.bars[len(q.bars)-1]
	q.bars = q.bars[:len(q.bars)-1]
	return last
}

// assignLanes gives each bar the lowest lane that is free at its start.
func (k *track) assignLanes() {
	busy := &queue{before: func(a, b *bar) bool { return a.end < b.end }}
	over := &queue{before: func(a, b *bar) bool { return a.lane < b.lane }}
	for _, b := range k.bars {
		for busy.Len() > 0 && busy.bars[0].end <= b.start {
			heap.Push(over, heap.Pop(busy))
		}
		if over.Len() > 0 {
			b.lane = heap.Pop(over).(*bar).lane
		} else {
			b.lane, k.lanes = k.lanes, k.lanes+1
		}
		heap.Push(busy, b)
	}
}

func (k *track) label() string { return cmp.Or(text.Name(k.command), "(service)") }

func (l *layout) nodeOf(k *track) string { return text.Name(l.Nodes[k.node].Name) }

func (b *bar) label() string { return b.Kind.String() + " " + cmp.Or(text.Name(b.Name), ".") }

func ticksInWords(ticks int64) string { return text.Seconds(float64(ticks) * tick.Seconds()) }

// Gaps says, a line for each node, what the Timeline lacks.
func (t *Timeline) Gaps() (lines []string) {
	for _, n := range t.Nodes {
		if n.Gap != "" {
			lines = append(lines, fmt.Sprintf("node %s is missing from the trace: %s", text.Name(n.Name), n.Gap))
		} else if n.Dropped > 0 {
			lines = append(lines, fmt.Sprintf("node %s has dropped its first %s", text.Name(n.Name), text.Count(n.Dropped, "event")))
		}
	}
	return lines
}
