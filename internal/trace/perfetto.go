package trace

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"dyad/internal/text"
)

// record is an event of the Trace Event Format, whose times are in microseconds.
type record struct {
	Phase    string `json:"ph"`
	Name     string `json:"name"`
	Category string `json:"cat,omitempty"`
	Process  int    `json:"pid"`
	Thread   int    `json:"tid"`
	Start    int64  `json:"ts"`
	Length   int64  `json:"dur,omitempty"`
	// Flow pairs the ends of an arrow. Binding "e" ties its tip to the bar around it.
	Flow    int       `json:"id,omitempty"`
	Binding string    `json:"bp,omitempty"`
	Args    arguments `json:"args,omitzero"`
}

type arguments struct {
	Name    string `json:"name,omitempty"`
	File    string `json:"file,omitempty"`
	PID     int    `json:"pid,omitempty"`
	Bytes   int64  `json:"bytes,omitempty"`
	Version uint64 `json:"version,omitempty,string"`
	From    string `json:"from_node,omitempty"`
	Note    string `json:"note,omitempty"`
}

// WriteJSON writes the Trace Event Format, which Perfetto opens. A node is a process there, and each lane a thread.
func (t *Timeline) WriteJSON(w io.Writer) error {
	l, out := t.layout(), bufio.NewWriter(w)
	encoder, separator := json.NewEncoder(out), ""
	add := func(r record) {
		// A bufio.Writer keeps its first error for Flush.
		_, _ = out.WriteString(separator)
		_, separator = encoder.Encode(r), ","
	}
	_, _ = out.WriteString("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n")
	for i, n := range t.Nodes {
		add(record{Phase: "M", Name: "process_name", Process: i + 1, Args: arguments{Name: "node " + text.Name(n.Name)}})
	}
	// A thread with a process's number would count as its main one.
	firstThread, next := map[*track]int{}, len(t.Nodes)+1
	at := func(b *bar, r record) record {
		r.Process, r.Thread = b.track.node+1, firstThread[b.track]+b.lane
		return r
	}
	for _, k := range l.tracks {
		firstThread[k], next = next, next+k.lanes
		for lane := range k.lanes {
			name := k.label()
			if lane > 0 {
				name += fmt.Sprintf(" (%d)", lane+1)
			}
			add(record{Phase: "M", Name: "thread_name", Process: k.node + 1, Thread: firstThread[k] + lane, Args: arguments{Name: name}})
		}
		for _, b := range k.bars {
			add(at(b, record{Phase: "X", Name: b.label(), Category: b.Kind.String(), Start: b.start, Length: b.end - b.start,
				Args: arguments{File: text.Name(b.Name), PID: b.PID, Bytes: b.Size, Version: b.Version, From: text.Name(b.Peer), Note: text.Name(b.Note)}}))
		}
	}
	for i, b := range l.released {
		add(at(b.releasedBy, record{Phase: "s", Name: "released", Category: "release", Flow: i + 1, Start: b.releasedBy.start + 1}))
		add(at(b, record{Phase: "f", Name: "released", Category: "release", Flow: i + 1, Start: b.end - 1, Binding: "e"}))
	}
	_, _ = out.WriteString("]}\n")
	return out.Flush()
}
