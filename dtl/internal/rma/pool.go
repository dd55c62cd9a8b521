package rma

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	pieceSize  = 1 << 20
	bufferSize = pieceSize + 4<<10
	// spare buffers, beyond a pool's size, are only for streams that have none.
	spare = 6
	// longestStall is how long a disk may hold up every buffer before callers do without.
	longestStall = time.Second
)

// pool registers buffers as they are first needed. It hands out the one used
// last, which is the likeliest to be in the processor's cache.
type pool struct {
	register func(size int) (Buffer, error)
	size     int
	// A caller does without a buffer once none has come back for stall, or it has waited twice as long.
	stall time.Duration

	mu      sync.Mutex
	idle    []Buffer
	out     int
	moved   time.Time     // when a buffer last left or came back
	waiters []chan Buffer // each receives a place, with its buffer if it has one
}

// take returns a buffer, or nil if none is free. If patient, it waits its
// turn for a while, unless those who hold the buffers have stalled.
func (p *pool) take(ctx context.Context, patient bool) (Buffer, error) {
	buffer, ok := p.place(ctx, patient)
	if !ok || buffer != nil {
		return buffer, nil
	}
	buffer, err := p.register(bufferSize)
	if err != nil {
		p.give(nil)
	}
	return buffer, err
}

func (p *pool) place(ctx context.Context, patient bool) (buffer Buffer, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out < p.size || patient && p.out < p.size+spare {
		p.out++
		p.moved = time.Now()
		if last := len(p.idle) - 1; last >= 0 {
			buffer, p.idle = p.idle[last], p.idle[:last]
		}
		return buffer, true
	}
	if !patient || time.Since(p.moved) > p.stall {
		return nil, false
	}
	turn := make(chan Buffer, 1)
	p.waiters = append(p.waiters, turn)
	for start := time.Now(); ctx.Err() == nil && time.Since(start) < 2*p.stall && time.Since(p.moved) <= p.stall; {
		p.mu.Unlock()
		buffer, err := Await(ctx, p.stall/8, turn)
		p.mu.Lock()
		if err == nil {
			return buffer, true
		}
	}
	if i := slices.Index(p.waiters, turn); i >= 0 {
		p.waiters = slices.Delete(p.waiters, i, i+1)
		return nil, false
	}
	return <-turn, true
}

// give returns a buffer, or with nil only its place.
func (p *pool) give(buffer Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moved = time.Now()
	if len(p.waiters) > 0 {
		p.waiters[0] <- buffer
		p.waiters = p.waiters[1:]
		return
	}
	p.out--
	if buffer != nil {
		p.idle = append(p.idle, buffer)
	}
}

// retire takes back a buffer that a peer may still write.
func (p *pool) retire(buffer Buffer) {
	buffer.Retire()
	p.give(nil)
}

func (p *pool) held() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out
}
