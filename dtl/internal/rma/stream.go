package rma

import (
	"crypto/rand"
	"encoding/binary"
	"time"

	"dyad/dtl"
)

// maxStreams bounds the large replies that are being served.
const maxStreams = 1024

// stream is a reply that the owner is serving in pieces.
type stream struct {
	id    uint64 // random: knowing it proves that the Handler accepted the caller
	reply dtl.Reply
	size  int64

	// Guarded by transport.mu.
	users    int // calls that are being served
	ended    bool
	sent     int64
	loans    map[int64]loan // by position
	lastUsed time.Time
	expiry   *time.Timer
}

type loan struct {
	buffer Buffer
	n      int
}

// begin takes reply over as a stream, unless there are too many.
func (t *transport) begin(reply *dtl.Reply) (*stream, bool) {
	var id [8]byte
	_, _ = rand.Read(id[:])
	s := &stream{id: binary.LittleEndian.Uint64(id[:]), reply: *reply, size: reply.Size(), lastUsed: time.Now()}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.streams) >= maxStreams {
		return nil, false
	}
	*reply = dtl.Reply{}
	t.streams[s.id] = s
	s.expiry = time.AfterFunc(t.config.Patience(), func() { t.expire(s) })
	return s, true
}

// expire ends a stream whose consumer has gone quiet.
func (t *transport) expire(s *stream) {
	if !t.enter() {
		return
	}
	defer t.running.Done()
	if t.acquire(s.id) == nil {
		return
	}
	t.release(s, func() {
		left := t.config.Patience()
		if s.users == 1 {
			left -= time.Since(s.lastUsed)
		}
		if left > 0 {
			s.expiry.Reset(left)
		} else {
			s.ended = true
		}
	})
}

// acquire keeps a stream from finishing until release. It returns nil if
// there is none with that id.
func (t *transport) acquire(id uint64) *stream {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.streams[id]
	if s == nil || s.ended {
		return nil
	}
	s.users++
	return s
}

// release runs update under the lock. The last user of a stream that has
// ended or has all been sent finishes it.
func (t *transport) release(s *stream, update func()) {
	t.mu.Lock()
	update()
	s.users--
	s.ended = s.ended || s.sent >= s.size
	last := s.ended && s.users == 0
	t.mu.Unlock()
	if last {
		t.finish(s)
	}
}

// finish frees a stream that nobody uses. A buffer still on loan is safe to
// reuse: its reader will learn that the loan lapsed.
func (t *transport) finish(s *stream) {
	s.expiry.Stop()
	for _, loan := range s.loans {
		t.serving.give(loan.buffer)
	}
	s.reply.Finish(min(s.sent, s.size))
	t.mu.Lock()
	delete(t.streams, s.id)
	t.mu.Unlock()
}

// lend records a loan, unless that range is on loan or the stream has its fill.
func (t *transport) lend(s *stream, at int64, l loan) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, twice := s.loans[at]; twice || len(s.loans) >= t.serving.size {
		return false
	}
	if s.loans == nil {
		s.loans = map[int64]loan{}
	}
	s.loans[at] = l
	return true
}

// recall ends a loan.
func (t *transport) recall(s *stream, at int64) (loan, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, ok := s.loans[at]
	delete(s.loans, at)
	return l, ok
}
