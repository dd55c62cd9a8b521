package mirror

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"dyad/catalog"
	"dyad/internal/request"
	"dyad/internal/retry"
)

const (
	// CommitPatience is how long Flush keeps trying.
	CommitPatience = 25 * time.Second
	// gatherTime lets entries that nobody waits for share a batch.
	gatherTime = 2 * time.Millisecond
	// maxQueued is the number of entries past which Post waits.
	maxQueued = 1 << 16
)

// Ticket stands for an entry and all that this node queued before it.
type Ticket uint64

// outbox holds this node's entries, in order, until the catalog has them.
type outbox struct {
	// sending is held by the one caller that appends for all.
	sending chan struct{}
	posted  chan struct{}
	// sent is the newest Ticket that the catalog has, sentVersion its version.
	sent, sentVersion atomic.Uint64
	// run and the batches' numbers make their serials. lastSent is the newest
	// number that the catalog has, and shown the newest that the Observer has heard.
	run             uint64
	lastSent, shown atomic.Uint64
	// firstVersion is that of the first entry that was queued.
	firstVersion atomic.Uint64
	// unqueued counts the entries from AsOfNow that are still to be queued or dropped.
	unqueued atomic.Int64

	mu       sync.Mutex
	batches  []batch
	numbered uint64
	queued   Ticket
	// closed says that the last batch is being sent and cannot grow.
	closed bool
	// failure is why the catalog did not take the first batch, if it has said.
	failure error
}

type batch struct {
	data    []byte
	last    Ticket
	version uint64
	number  uint64
}

func (o *outbox) init() {
	o.sending, o.posted, o.run = make(chan struct{}, 1), make(chan struct{}, 1), rand.Uint64()|1
}

// Queue adds an entry. The caller passes its Ticket to Flush, Confirm or Post.
func (m *Mirror) Queue(e Entry) Ticket {
	m.outbox.mu.Lock()
	defer m.outbox.mu.Unlock()
	e.MovesSeen = m.movesSeen.Load()
	return m.queue(e)
}

// AsOfNow notes in an entry which renames its name already reflects. QueueTogether must follow.
func (m *Mirror) AsOfNow(e Entry) Entry {
	m.outbox.unqueued.Add(1)
	e.MovesSeen = m.movesSeen.Load()
	return e
}

// QueueTogether adds entries from AsOfNow, of which every node sees all or none.
// dropped counts those that the caller has left out.
func (m *Mirror) QueueTogether(entries []Entry, dropped int) {
	defer m.outbox.unqueued.Add(-int64(len(entries) + dropped))
	m.outbox.mu.Lock()
	defer m.outbox.mu.Unlock()
	for i, e := range entries {
		if i+1 < len(entries) {
			e.Flags |= Continued
		}
		m.queue(e)
	}
}

func (m *Mirror) queue(e Entry) Ticket {
	o := &m.outbox
	const fixedFields = 80
	if n := len(o.batches); n == 0 || o.closed || len(o.batches[n-1].data)+len(e.Name)+len(e.Text)+fixedFields > catalog.MaxBatch {
		o.numbered++
		o.batches = append(o.batches, batch{data: startBatch(make([]byte, 0, 160), m.Node, serial{o.run, o.numbered}), number: o.numbered})
		o.closed = false
	}
	o.firstVersion.CompareAndSwap(0, e.Version)
	o.queued++
	last := &o.batches[len(o.batches)-1]
	last.data, last.last, last.version = e.Append(last.data), o.queued, max(last.version, e.Version)
	return o.queued
}

// Queued returns the Ticket of the newest entry.
func (m *Mirror) Queued() Ticket {
	m.outbox.mu.Lock()
	defer m.outbox.mu.Unlock()
	return m.outbox.queued
}

// Send has the queued entries sent soon.
func (m *Mirror) Send() {
	select {
	case m.outbox.posted <- struct{}{}:
	default:
	}
}

// Post is Send, except that it waits while the catalog is far behind.
func (m *Mirror) Post(ctx context.Context, t Ticket) error {
	m.Send()
	return m.Flush(ctx, t-min(t, maxQueued))
}

// Flush returns once the catalog has the entry. After an error the entry is
// still queued, and is sent when the catalog is back.
func (m *Mirror) Flush(ctx context.Context, t Ticket) error { return m.flush(ctx, t, nil) }

// Confirm is Flush, and also waits until the Observer has heard what the log
// made of the entry.
func (m *Mirror) Confirm(ctx context.Context, t Ticket) error {
	o := &m.outbox
	var echo echo
	if err := m.flush(ctx, t, &echo); err != nil {
		return err
	}
	number := o.lastSent.Load()
	if echo.page != nil {
		if err := m.absorb(ctx, *echo.page); err != nil {
			return err
		}
	}
	if o.shown.Load() < number {
		// If the batch is not there even now, the catalog has lost it, and Rebuilt has said so.
		err := m.Sync(ctx)
		if err == nil {
			o.shown.Store(max(number, o.shown.Load()))
		}
		return err
	}
	if !echo.sentAt.IsZero() {
		m.wasFresh(echo.sentAt)
	}
	return nil
}

// echo is what came of a caller's last append.
type echo struct {
	sentAt time.Time
	page   *catalog.Page
}

func (m *Mirror) flush(ctx context.Context, t Ticket, echo *echo) error {
	if Ticket(m.outbox.sent.Load()) >= t {
		return nil
	}
	ctx, cancel := request.WithLimit(ctx, CommitPatience)
	defer cancel()
	for backoff := retry.New(20*time.Millisecond, 200*time.Millisecond); ; {
		err := m.sendUpTo(ctx, t, echo)
		if err == nil {
			return nil
		}
		if m.ctx.Err() != nil || backoff.Pause(ctx) != nil {
			m.Send()
			// The catalog's own complaint says more than that time ran out.
			return cmp.Or(m.Failure(), err)
		}
	}
}

// Failure returns why the catalog refuses this node's entries, or nil.
func (m *Mirror) Failure() error {
	m.outbox.mu.Lock()
	defer m.outbox.mu.Unlock()
	return m.outbox.failure
}

// Flushed reports whether the catalog has every entry that was queued.
func (m *Mirror) Flushed() bool { return Ticket(m.outbox.sent.Load()) >= m.Queued() }

// sendUpTo appends in the caller's own goroutine, which saves two hand-offs.
func (m *Mirror) sendUpTo(ctx context.Context, t Ticket, echo *echo) error {
	o := &m.outbox
	if err := acquire(ctx, o.sending); err != nil {
		return err
	}
	defer func() { <-o.sending }()
	for Ticket(o.sent.Load()) < t {
		o.mu.Lock()
		next := o.batches[0]
		o.closed = len(o.batches) == 1
		o.mu.Unlock()
		m.Counters.Appends.Add(1)
		if err := m.append(ctx, next, t, echo); err != nil {
			if ctx.Err() == nil {
				o.mu.Lock()
				o.failure = err
				o.mu.Unlock()
			}
			return err
		}
		o.mu.Lock()
		o.batches[0] = batch{}
		o.batches, o.failure = o.batches[1:], nil
		o.mu.Unlock()
		o.sentVersion.Store(max(next.version, o.sentVersion.Load()))
		o.lastSent.Store(next.number)
		o.sent.Store(uint64(next.last))
	}
	return nil
}

func (m *Mirror) append(ctx context.Context, b batch, t Ticket, echo *echo) error {
	if echo != nil && b.last >= t {
		echo.sentAt = time.Now()
		if both, ok := m.Catalog.(catalog.AppendReader); ok {
			page, err := both.AppendAndRead(ctx, m.Namespace, b.data, m.position())
			echo.page = &page
			return err
		}
	}
	return m.Catalog.Append(ctx, m.Namespace, b.data)
}

func (m *Mirror) deliver() {
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.outbox.posted:
		}
		if err := m.Flush(m.ctx, m.Queued()); err != nil && m.ctx.Err() == nil {
			m.Log.Warn().Err(err).Str("namespace", m.Namespace).Msg("cannot write to the catalog; trying again")
		}
		m.sleep(gatherTime, nil)
	}
}
