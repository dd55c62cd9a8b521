package rma

import (
	"time"

	"dyad/dtl"
)

// maxCalls bounds the requests that are with the Handler. Twice as many calls
// of any kind may be served at once; the rest are dropped. The catalog's leader
// keeps a request for each node that waits.
const maxCalls = 4096

func (t *transport) receive(in Inbound) {
	calls := t.calls.Add(1)
	if calls > 2*maxCalls || !t.enter() {
		t.calls.Add(-1)
		in.Drop()
		return
	}
	go func() {
		defer t.running.Done()
		defer t.calls.Add(-1)
		select {
		case <-t.ready:
		case <-t.ctx.Done():
			if t.fabric == nil { // it failed to open
				return
			}
		}
		space := t.scratch.Get().(*scratch)
		defer t.scratch.Put(space)
		m, err := parse(in.Message())
		var answer []byte
		switch {
		case err != nil:
			t.config.Log.Warn().Err(err).Msg("refused a peer's call")
			answer = space.status(statusMalformed)
		case m.code != opOpen:
			answer = t.servePiece(in, m, space)
		case calls > maxCalls:
			answer = space.status(statusBusy)
		default:
			answer = t.serveOpen(m.body, space)
		}
		in.Answer(t.ctx, stamp(answer, m.ticket))
	}()
}

func (s *scratch) encode(m message) []byte { return m.appendTo(s.bytes[:0]) }

func (s *scratch) status(c code) []byte { return s.encode(message{code: c}) }

// inline makes an answer that carries a range of reply.
func (s *scratch) inline(reply *dtl.Reply, at int64, n int) (answer []byte, sent int) {
	answer = s.status(statusOK)[:headerSize+n]
	if reply.Fill(answer[headerSize:], at) != nil {
		return s.status(statusUnreadable), 0
	}
	return answer, n
}

func (t *transport) inlineLimit() int { return t.fabric.MaxAnswer() - headerSize }

func (t *transport) serveOpen(request []byte, space *scratch) []byte {
	reply := &space.reply
	if t.config.Handler == nil || len(request) > dtl.MaxRequest || t.config.Handler(t.ctx, request, reply) != nil {
		*reply = dtl.Reply{}
		if t.ctx.Err() != nil {
			return space.status(statusClosing)
		}
		return space.status(statusRefused)
	}
	if size := reply.Size(); size <= int64(t.inlineLimit()) {
		answer, sent := space.inline(reply, 0, int(size))
		reply.Finish(int64(sent))
		return answer
	}
	s, ok := t.begin(reply)
	if !ok {
		reply.Finish(0)
		return space.status(statusBusy)
	}
	return space.encode(message{code: statusStream, stream: s.id, at: s.size})
}

func (t *transport) servePiece(in Inbound, m message, space *scratch) (answer []byte) {
	s := t.acquire(m.stream)
	if s == nil {
		return space.status(statusGone)
	}
	sent := 0
	defer t.release(s, func() {
		s.sent += int64(sent)
		s.lastUsed = time.Now()
		s.ended = s.ended || m.code == opClose
	})
	switch {
	case m.code == opClose:
		return space.status(statusOK)
	case m.code == opRead:
		answer, sent = space.inline(&s.reply, m.at, min(m.n, t.inlineLimit()))
		return answer
	case m.code == opReturn:
		l, ok := t.recall(s, m.at)
		if !ok {
			return space.status(statusGone)
		}
		t.serving.give(l.buffer)
		sent = l.n
		return space.status(statusOK)
	case m.code != opPush && m.code != opBorrow:
		return space.status(statusMalformed)
	}

	// Reading the file straight into the caller's buffer saves a copy.
	status := statusOK
	if mapper, ok := in.(Mapper); ok && m.code == opPush && mapper.WithMapped(m.body, m.n, func(theirs HostMemory) {
		if sent = m.n; theirs.Load(&s.reply, m.at, m.n) != nil {
			status, sent = statusUnreadable, 0
		}
	}) {
		return space.status(status)
	}

	buffer, err := t.serving.take(t.ctx, true)
	if err != nil {
		t.noBuffer.Do(func() { t.config.Log.Warn().Err(err).Msg("serving without a registered buffer") })
	}
	if buffer == nil {
		return space.status(statusBusy)
	}
	switch {
	case buffer.Load(&s.reply, m.at, m.n) != nil:
		status = statusUnreadable
	case m.code == opBorrow && t.lend(s, m.at, loan{buffer, m.n}):
		return space.encode(message{code: statusOK, body: buffer.Key()})
	case m.code == opBorrow:
		status = statusBusy
	case in.Put(t.ctx, m.body, buffer, m.n) != nil:
		// The library may still read the buffer, but the consumer discards this piece.
		status = statusBroken
	default:
		sent = m.n
	}
	t.serving.give(buffer)
	return space.status(status)
}
