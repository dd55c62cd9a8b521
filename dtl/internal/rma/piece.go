package rma

import (
	"bytes"
	"sync"

	"dyad/dtl"
)

// piece is a range of a stream on its way into a buffer.
type piece struct {
	at   int64
	n    int
	done chan struct{}
	// Once done, there is either a full buffer or an error.
	buffer Buffer
	err    error
	// users are the library's calls that were given the buffer.
	users sync.WaitGroup
}

func (p *piece) isDone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// start moves a piece in the background. It outlives a cancelled Fetch,
// because only the owner's answer makes the buffer safe to use again.
func (d *download) start(at int64, n int, buffer Buffer) *piece {
	p := &piece{at: at, n: n, done: make(chan struct{})}
	if buffer == nil {
		p.err = errBusy
		close(p.done)
		return p
	}
	move := d.pull
	if d.config.Direction == dtl.Push {
		move = d.push
	}
	d.running.Go(func() {
		var reusable bool
		switch reusable, p.err = move(p, buffer); {
		case p.err == nil:
			p.buffer = buffer
		case reusable:
			d.fetching.give(buffer)
		default:
			// Deferred, because the reader must not wait for the library.
			defer func() {
				p.users.Wait()
				d.fetching.retire(buffer)
			}()
		}
		close(p.done)
	})
	return p
}

// push and pull report the buffer as reusable once nothing more can arrive in it.
func (d *download) push(p *piece, buffer Buffer) (reusable bool, err error) {
	err = d.call(d.ctx, message{code: opPush, at: p.at, n: p.n, body: buffer.Key()}, func(answer message) error {
		reusable = answer.code != statusBroken
		return succeeded(answer)
	})
	return reusable, err
}

func (d *download) pull(p *piece, buffer Buffer) (reusable bool, err error) {
	var key []byte
	err = d.call(d.ctx, message{code: opBorrow, at: p.at, n: p.n}, func(answer message) error {
		key = bytes.Clone(answer.body)
		return succeeded(answer)
	})
	if err != nil {
		return true, err
	}
	if err := d.fabric.Get(d.ctx, &p.users, d.peer, key, buffer, p.n); err != nil {
		return false, err
	}
	return true, d.call(d.ctx, message{code: opReturn, at: p.at}, succeeded)
}
