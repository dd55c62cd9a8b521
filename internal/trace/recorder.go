package trace

import (
	"sync"
	"time"

	"dyad/internal/proc"
	"dyad/internal/wire"
)

const (
	// A Recorder holds maxChunks of about chunkSize bytes, and drops the oldest for a new one.
	chunkSize = 256 << 10
	maxChunks = 64
	// eventRoom is more than an event takes, unless its name is very long.
	eventRoom = 1 << 10
)

// Recorder keeps a node's latest events. A nil Recorder keeps none.
type Recorder struct {
	born time.Time
	// Ongoing visits the events that have not ended. It is set before the first call of Page.
	Ongoing func(visit func(e Event, began time.Time))

	mu     sync.Mutex
	chunks []chunk
	// oldest is the number of chunks[0]. Numbers start at 1.
	oldest, count int64
}

type chunk struct {
	events []byte
	// earlier counts the events before its first.
	earlier int64
}

// NewRecorder returns an empty Recorder.
func NewRecorder() *Recorder { return &Recorder{born: time.Now(), oldest: 1, chunks: []chunk{{}}} }

// Process looks a program up, if events are kept.
func (r *Recorder) Process(pid int) Process {
	if r == nil {
		return Process{}
	}
	return Process{pid, proc.Name(pid)}
}

// Add records an event that ends now.
func (r *Recorder) Add(e Event, began time.Time) {
	if r != nil {
		r.AddSpan(e, began, time.Now())
	}
}

// AddSpan records an event that has ended earlier.
func (r *Recorder) AddSpan(e Event, began, ended time.Time) {
	if r == nil {
		return
	}
	e.Start, e.Length = max(began.Sub(r.born), 0), max(ended.Sub(began), 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.chunks[len(r.chunks)-1].events) > chunkSize-eventRoom {
		next := chunk{earlier: r.count}
		if len(r.chunks) == maxChunks {
			next.events, r.chunks, r.oldest = r.chunks[0].events[:0], r.chunks[1:], r.oldest+1
		} else {
			next.events = make([]byte, 0, chunkSize)
		}
		r.chunks = append(r.chunks, next)
	}
	last := &r.chunks[len(r.chunks)-1]
	last.events, r.count = e.append(last.events), r.count+1
}

// The numbers by which Page is asked for something other than a chunk.
const (
	clockPage   = 0
	ongoingPage = 1 << 62
)

// page is what Page returns.
type page struct {
	now                     time.Duration
	oldest, newest, earlier int64
	events                  []byte
}

// Page returns the node's time, the numbers of its chunks, and the events of one. Without a Recorder it is empty.
func (r *Recorder) Page(number int64) []byte {
	if r == nil {
		return nil
	}
	var events []byte
	if number == ongoingPage {
		r.Ongoing(func(e Event, began time.Time) {
			if len(events) < 8*chunkSize {
				e.Start, e.Length, e.Note = max(began.Sub(r.born), 0), time.Since(began), "not over yet"
				events = e.append(events)
			}
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	newest, earlier := r.oldest+int64(len(r.chunks))-1, r.chunks[0].earlier
	if number >= r.oldest && number <= newest {
		events, earlier = r.chunks[number-r.oldest].events, r.chunks[number-r.oldest].earlier
	}
	var b []byte
	for _, n := range [...]int64{int64(time.Since(r.born)), r.oldest, newest, earlier} {
		b = wire.AppendNumber(b, uint64(n))
	}
	return append(b, events...)
}

func parsePage(b []byte) (page, error) {
	in := wire.NewReader(b)
	p := page{time.Duration(in.Number()), int64(in.Number()), int64(in.Number()), int64(in.Number()), in.Rest()}
	return p, in.Err()
}
