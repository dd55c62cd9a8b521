// Package peertest has a transport for tests of what a caller makes of replies.
package peertest

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"dyad/dtl"
)

// ErrCut is what a rail returns once its budget is spent.
var ErrCut = errors.New("the rail was cut")

// Unlimited is a budget that no test spends.
const Unlimited = 1 << 30

type rail struct {
	dtl.Transport
	handler dtl.Handler
	piece   int
	budget  atomic.Int64
}

// Rail hands requests to a handler, and delivers replies in pieces until its budget of bytes is spent.
func Rail(piece, budget int, handler dtl.Handler) dtl.Transport {
	r := &rail{handler: handler, piece: piece}
	r.budget.Store(int64(budget))
	return r
}

func (r *rail) Fetch(ctx context.Context, _ string, request []byte, dst io.Writer) error {
	var reply dtl.Reply
	if err := r.handler(ctx, request, &reply); err != nil {
		return err
	}
	for piece := range slices.Chunk(reply.Head, r.piece) {
		if r.budget.Add(-int64(len(piece))) < 0 {
			return ErrCut
		}
		if _, err := dst.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
