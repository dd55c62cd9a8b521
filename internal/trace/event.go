// Package trace records what a node does, gathers the records of a group on one
// clock, and writes them for Perfetto, as a picture, or as a table.
package trace

import (
	"time"

	"dyad/internal/wire"
)

// Kind says what an event is.
type Kind uint8

// The kinds of event.
const (
	// Write lasts from a file's first open to its last close.
	Write Kind = iota
	// Publish is the summing and recording of a version.
	Publish
	// Wait lasts until a name is there. What is then fetched is a Transfer.
	Wait
	Transfer
	Origin
	Save
	Replicate
	kinds
)

func (k Kind) String() string {
	return [kinds]string{"write", "publish", "wait", "transfer", "origin", "save", "replicate"}[k]
}

// Process is a program. The zero Process is the service itself.
type Process struct {
	PID     int
	Command string
}

// Event is something that took time on a node.
type Event struct {
	Kind Kind
	Process
	Name string
	// Version is the one that was published or moved, or that ended a wait.
	Version uint64
	// Peer is the node that the bytes came from, or that published that version.
	Peer string
	Size int64
	// Note says what is unusual, such as a failure.
	Note string
	// Start counts from the start of the Recorder, and in a Timeline from its first event.
	Start, Length time.Duration
}

// End is when the event was over.
func (e *Event) End() time.Duration { return e.Start + e.Length }

func (e *Event) append(b []byte) []byte {
	b = append(b, byte(e.Kind))
	for _, n := range [...]uint64{uint64(e.PID), e.Version, uint64(e.Size), uint64(e.Start), uint64(e.Length)} {
		b = wire.AppendNumber(b, n)
	}
	for _, s := range [...]string{e.Command, e.Name, e.Peer, e.Note} {
		b = wire.AppendText(b, s)
	}
	return b
}

// longest bounds times, so that their sums cannot overflow.
const longest = 1 << 60

func parseEvents(events []Event, encoded []byte) ([]Event, error) {
	for in := wire.NewReader(encoded); in.More(); {
		e := Event{Kind: Kind(in.Byte())}
		e.PID, e.Version, e.Size = int(in.Number()), in.Number(), int64(in.Number())
		start, length := in.Number(), in.Number()
		e.Command, e.Name, e.Peer, e.Note = in.Text(), in.Text(), in.Text(), in.Text()
		if in.Err() != nil || e.Kind >= kinds || e.Size < 0 || start > longest || length > longest {
			return nil, wire.ErrMalformed
		}
		e.Start, e.Length = time.Duration(start), time.Duration(length)
		events = append(events, e)
	}
	return events, nil
}
