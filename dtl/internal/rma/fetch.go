package rma

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"dyad/dtl"
	"dyad/internal/retry"
)

func (t *transport) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	if len(request) > dtl.MaxRequest {
		return dtl.ErrTooLarge
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if !t.enter() {
		return dtl.ErrClosed
	}
	defer t.running.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()

	d := &download{transport: t, peer: peer, dst: dst}
	err := t.fetches.Run(ctx, peer, func(ctx context.Context) error { return d.run(ctx, request) })
	if err != nil && t.ctx.Err() != nil {
		return dtl.ErrClosed
	}
	return err
}

// Forget implements dtl.Forgetter.
func (t *transport) Forget(peer string) {
	t.fetches.Forget(peer)
	if t.enter() {
		// In the background, because the library may be busy or stuck.
		go func() {
			defer t.running.Done()
			t.fabric.Forget(peer)
		}()
	}
}

// smallCalls is how many a stream makes in a row for want of a buffer.
const smallCalls = 8

// download is one Fetch.
type download struct {
	*transport
	peer string
	dst  io.Writer

	stream uint64
	size   int64    // zero if the reply came inline
	pieces []*piece // under way, in order
}

func (d *download) run(ctx context.Context, request []byte) error {
	if err := d.open(ctx, request); err != nil || d.size == 0 {
		return err
	}
	err := d.receive(ctx)
	if err != nil {
		d.running.Go(d.abandon)
	}
	return err
}

// call passes the peer's answer to use.
func (d *download) call(ctx context.Context, m message, use func(message) error) error {
	m.stream, m.ticket = d.stream, rand.Uint64()
	return d.fabric.Call(ctx, d.peer, m.appendTo(make([]byte, 0, headerSize+len(m.body))), func(p []byte) error {
		answer, err := parse(p)
		if err != nil {
			return err
		}
		if answer.ticket != m.ticket {
			return errWrongAnswer
		}
		return use(answer)
	})
}

func succeeded(answer message) error { return answer.code.err() }

// open sends the request, again and again while the owner has no room or
// its answer is lost.
func (d *download) open(ctx context.Context, request []byte) error {
	deadline := time.Now().Add(d.config.Patience())
	pauses := retry.New(time.Millisecond, 100*time.Millisecond)
	for {
		busy := false
		err := d.call(ctx, message{code: opOpen, body: request}, func(answer message) error {
			switch answer.code {
			case statusOK:
				return write(d.dst, answer.body)
			case statusStream:
				d.stream, d.size = answer.stream, answer.at
				return nil
			}
			busy = answer.code == statusBusy
			return answer.code.err()
		})
		if !busy && !errors.Is(err, errWrongAnswer) || time.Now().After(deadline) {
			return err
		}
		if pauses.Pause(ctx) != nil {
			return ctx.Err()
		}
	}
}

// receive keeps a window of pieces under way, and writes them in order.
func (d *download) receive(ctx context.Context) error {
	window := window{min(firstWindow, d.fetching.size), d.fetching.size}
	for next := int64(0); next < d.size || len(d.pieces) > 0; {
		if err := ctx.Err(); err != nil {
			return err
		}
		if next < d.size && len(d.pieces) < window.pieces {
			buffer, err := d.fetching.take(ctx, len(d.pieces) == 0)
			if err != nil {
				return err
			}
			if buffer != nil || len(d.pieces) == 0 {
				n := pieceLength(next, d.size)
				d.pieces = append(d.pieces, d.start(next, n, buffer))
				next += int64(n)
				continue
			}
		}
		window.adapt(d.pieces)
		p := d.pieces[0]
		select {
		case <-p.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		d.pieces = d.pieces[1:]
		if err := d.deliver(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// pieceLength lets a piece take along a few bytes that would need one of their
// own. Those are mostly a reply's head, after which pieces are whole blocks of the file.
func pieceLength(at, size int64) int {
	n, odd := int64(pieceSize), (size-at)%pieceSize
	if n+odd <= bufferSize {
		n += odd
	}
	return int(min(n, size-at))
}

func (d *download) deliver(ctx context.Context, p *piece) error {
	switch {
	case p.buffer != nil:
		defer d.fetching.give(p.buffer)
		return p.buffer.Store(d.dst, p.n)
	case !errors.Is(p.err, errBusy):
		return p.err
	}
	// One side had no buffer to spare. It may have one again after a few small calls.
	at, end := p.at, p.at+int64(p.n)
	for calls := 0; at < end && calls < smallCalls; calls++ {
		n := int(end - at)
		err := d.call(ctx, message{code: opRead, at: at, n: n}, func(answer message) error {
			if err := succeeded(answer); err != nil {
				return err
			}
			if len(answer.body) == 0 || len(answer.body) > n {
				return errMalformed
			}
			at += int64(len(answer.body))
			return write(d.dst, answer.body)
		})
		if err != nil {
			return err
		}
	}
	if at == end {
		return nil
	}
	buffer, err := d.fetching.take(ctx, true)
	if err == nil {
		d.pieces = slices.Insert(d.pieces, 0, d.start(at, int(end-at), buffer))
	}
	return err
}

// abandon lets the pieces under way arrive, so that their buffers can be used
// again, and then tells the owner.
func (d *download) abandon() {
	for _, p := range d.pieces {
		if <-p.done; p.buffer != nil {
			d.fetching.give(p.buffer)
		}
	}
	_ = d.call(d.ctx, message{code: opClose}, succeeded)
}
