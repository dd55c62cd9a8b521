package trace

// Clocks of a cluster differ by more than a hand-off takes. So each node counts from its
// own start, and the one that gathers finds when that was from the quickest of a few calls.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"dyad/internal/wire"
)

const (
	// maxGathered bounds the chunks of a whole group. Each node has an equal share.
	maxGathered = 1024
	clockTries  = 5
	nodesAtOnce = 16
)

// ErrOff means that no node records.
var ErrOff = errors.New("no node records a trace: run `dyad stop`, and then `dyad start` with --trace")

var errNotRecording = errors.New("it was started without --trace")

// Source returns a node's Page.
type Source func(ctx context.Context, node string, number int64) ([]byte, error)

// Gather passes the nodes' events to send, in parts which Parse takes once they are joined.
func Gather(ctx context.Context, nodes []string, source Source, send func(part []byte) error) error {
	began, share := time.Now(), max(1, maxGathered/int64(max(len(nodes), 1)))
	var sending sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(nodesAtOnce)
	for i, node := range nodes {
		group.Go(func() error {
			n := gathering{source: source, node: node}
			gap := ""
			if err := n.gather(ctx, began, share); err != nil {
				gap = err.Error()
			}
			b := wire.AppendText(wire.AppendText(wire.AppendNumber(nil, uint64(i)), node), gap)
			b = wire.AppendNumber(wire.AppendNumber(wire.AppendWord(b, uint64(n.born)), uint64(n.dropped)), uint64(len(n.events)))
			sending.Lock()
			defer sending.Unlock()
			return send(append(b, n.events...))
		})
	}
	return group.Wait()
}

// gathering is one node's part.
type gathering struct {
	source Source
	node   string
	last   page
	// born is when its Recorder started, counted from the start of the gathering.
	born    time.Duration
	dropped int64
	events  []byte
}

func (n *gathering) read(ctx context.Context, number int64) error {
	b, err := n.source(ctx, n.node, number)
	if err != nil {
		return err
	} else if len(b) == 0 {
		return errNotRecording
	}
	p, err := parsePage(b)
	if err == nil && p.now < n.last.now {
		return errors.New("its service has restarted")
	}
	n.last = p
	return err
}

func (n *gathering) gather(ctx context.Context, began time.Time, share int64) error {
	quickest := time.Duration(longest)
	for range clockTries {
		asked := time.Since(began)
		if err := n.read(ctx, clockPage); err != nil {
			return err
		} else if took := time.Since(began) - asked; took < quickest {
			quickest, n.born = took, asked+took/2-n.last.now
		}
	}
	newest := n.last.newest
	first := max(n.last.oldest, newest-share+1)
	for number := first; number <= newest; number++ {
		if err := n.read(ctx, number); err != nil {
			return err
		} else if number == first || number < n.last.oldest {
			// A busy node may have dropped this chunk meanwhile. What is kept has no gap.
			first, n.dropped, n.events = max(number, n.last.oldest), n.last.earlier, nil
		}
		n.events = append(n.events, n.last.events...)
	}
	if err := n.read(ctx, ongoingPage); err != nil {
		return err
	}
	n.events = append(n.events, n.last.events...)
	return nil
}

// Timeline is what the nodes of a group have recorded.
type Timeline struct{ Nodes []Node }

// Node is one node's part of a Timeline.
type Node struct {
	Name string
	// Events are in the order of their starts.
	Events []Event
	// Dropped counts the earlier events for which there was no room.
	Dropped int64
	// Gap, if set, says why its events are missing.
	Gap string

	place uint64
}

// Parse takes all that Gather has sent.
func Parse(parts []byte) (*Timeline, error) {
	t, first := new(Timeline), time.Duration(4*longest)
	for in := wire.NewReader(parts); in.More(); {
		n := Node{place: in.Number(), Name: in.Text(), Gap: in.Text()}
		born := time.Duration(in.Word())
		n.Dropped = int64(in.Number())
		var err error
		if n.Events, err = parseEvents(nil, in.Bytes()); err != nil || in.Err() != nil || born < -longest || born > longest {
			return nil, wire.ErrMalformed
		}
		for i := range n.Events {
			n.Events[i].Start += born
			first = min(first, n.Events[i].Start)
		}
		// The longer of two that start together encloses the other.
		slices.SortStableFunc(n.Events, func(a, b Event) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.Length, a.Length)) })
		t.Nodes = append(t.Nodes, n)
	}
	if !slices.ContainsFunc(t.Nodes, func(n Node) bool { return n.Gap != errNotRecording.Error() }) {
		return nil, ErrOff
	}
	slices.SortFunc(t.Nodes, func(a, b Node) int { return cmp.Compare(a.place, b.place) })
	for _, n := range t.Nodes {
		for i := range n.Events {
			n.Events[i].Start -= first
		}
	}
	return t, nil
}
