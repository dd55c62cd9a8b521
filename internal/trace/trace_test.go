package trace

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

func recorder(age time.Duration) *Recorder {
	r := NewRecorder()
	r.born, r.Ongoing = r.born.Add(-age), func(func(Event, time.Time)) {}
	return r
}

func gather(t testing.TB, nodes ...*Recorder) (parts []byte) {
	names := strings.Split("abcdefgh"[:len(nodes)], "")
	source := func(_ context.Context, node string, number int64) ([]byte, error) {
		return nodes[node[0]-'a'].Page(number), nil
	}
	if err := Gather(t.Context(), names, source, func(part []byte) error { parts = append(parts, part...); return nil }); err != nil {
		t.Fatal(err)
	}
	return parts
}

func parse(t *testing.T, parts []byte) *Timeline {
	timeline, err := Parse(parts)
	if err != nil {
		t.Fatal(err)
	}
	return timeline
}

// handOff has b wait 3 s for a file of a's, whose Recorder is an hour older.
func handOff() (a, b *Recorder) {
	a, b = recorder(2*time.Hour), recorder(time.Hour)
	at := func(seconds int) time.Time { return b.born.Add(time.Duration(seconds) * time.Second) }
	for _, pid := range []int{1, 2} {
		b.AddSpan(Event{Kind: Wait, Process: Process{pid, "reader"}, Name: "f", Version: 7, Peer: "a"}, at(pid-1), at(3))
	}
	a.AddSpan(Event{Kind: Publish, Process: Process{3, "writer"}, Name: "f", Version: 7}, at(2), at(3))
	return a, b
}

func TestNodesAreBroughtToOneClock(t *testing.T) {
	a, b := handOff()
	timeline := parse(t, gather(t, a, b))
	if start := timeline.Nodes[0].Events[0].Start; (start - 2*time.Second).Abs() > 500*time.Millisecond {
		t.Errorf("the publish starts at %v", start)
	}
	var summary strings.Builder
	_ = timeline.WriteSummary(&summary)
	// The two waits overlap, and count once.
	for _, want := range []string{"3 events on 2 nodes", "3.0 s (2)", "writer on node a"} {
		if !strings.Contains(summary.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &summary)
		}
	}
}

func TestMemoryIsBoundedAndTheLossIsCounted(t *testing.T) {
	const count = 200_000
	r, name := recorder(0), strings.Repeat("n", 200)
	for i := range count {
		r.Add(Event{Kind: Transfer, Name: name, Version: uint64(i)}, time.Now())
	}
	held := 0
	for _, c := range r.chunks {
		held += cap(c.events)
	}
	timeline := parse(t, gather(t, r))
	n := timeline.Nodes[0]
	if held > 17<<20 || n.Dropped == 0 || n.Dropped+int64(len(n.Events)) != count || n.Events[0].Version != uint64(n.Dropped) || len(timeline.Gaps()) != 1 {
		t.Errorf("%d bytes hold %d events from number %d on, and %d are dropped", held, len(n.Events), n.Events[0].Version, n.Dropped)
	}
	var picture bytes.Buffer
	if _ = timeline.WriteSVG(&picture); picture.Len() > 1<<20 {
		t.Errorf("the picture takes %d bytes", picture.Len())
	}
}

func TestNodesThatDoNotRecord(t *testing.T) {
	if _, err := Parse(gather(t, nil, nil)); !errors.Is(err, ErrOff) {
		t.Errorf("without any Recorder: %v", err)
	}
	if gaps := parse(t, gather(t, recorder(0), nil)).Gaps(); len(gaps) != 1 || !strings.Contains(gaps[0], "node b") {
		t.Errorf("the gaps are %q", gaps)
	}
}

// Whatever parses must come out as JSON and XML.
func FuzzParse(f *testing.F) {
	a, b := handOff()
	a.Add(Event{Kind: Write, Process: Process{1, "<\x00"}, Name: "\xff]]>&\n", Note: "\uffff"}, time.Now())
	f.Add(gather(f, a, b, nil))
	f.Fuzz(func(t *testing.T, parts []byte) {
		_, _ = parsePage(parts)
		timeline, err := Parse(parts)
		if err != nil {
			return
		}
		var trace, picture bytes.Buffer
		if err := errors.Join(timeline.WriteJSON(&trace), timeline.WriteSVG(&picture), timeline.WriteSummary(io.Discard)); err != nil || !json.Valid(trace.Bytes()) {
			t.Fatalf("%v: %s", err, &trace)
		} else if err := xml.Unmarshal(picture.Bytes(), new(struct{})); err != nil {
			t.Fatal(err)
		}
	})
}
