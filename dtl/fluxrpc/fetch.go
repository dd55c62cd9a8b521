//go:build flux

package fluxrpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"syscall"

	"dyad/dtl"
	"dyad/internal/flux"
)

var errMalformed = errors.New("flux_rpc: the peer's reply is malformed")

// fetch is the consumer's side of a stream.
type fetch struct {
	*transport
	rank    flux.Rank
	service string
	number  []byte
	// asked holds the calls for the pieces that come next, in order.
	asked []*flux.Call
}

func (t *transport) Fetch(ctx context.Context, peer string, request []byte, dst io.Writer) error {
	switch {
	case len(request) > dtl.MaxRequest:
		return dtl.ErrTooLarge
	case t.closing.Err() != nil:
		return dtl.ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	}
	rank, service, err := parseAddr(peer)
	if err != nil {
		return err
	}
	f := fetch{transport: t, rank: rank, service: service, number: binary.LittleEndian.AppendUint64(nil, rand.Uint64())}
	err = t.fetches.Run(ctx, peer, func(ctx context.Context) error { return f.run(ctx, request, dst) })
	if err != nil {
		for _, call := range f.asked {
			call.Abandon()
		}
		_ = t.conn.Notify(rank, service+"."+methodDrop, f.number)
	}
	return err
}

// Forget implements dtl.Forgetter. A broker does not fail the requests that a
// service had received when it died.
func (t *transport) Forget(peer string) { t.fetches.Forget(peer) }

func (f *fetch) run(ctx context.Context, request []byte, dst io.Writer) error {
	if err := f.ask(ctx, methodOpen, append(f.number, request...)); err != nil {
		return err
	}
	response, err := f.receive(ctx)
	if err != nil {
		return err
	}
	defer func() { response.Free() }()
	if len(response.Payload) < numberSize {
		return errMalformed
	}
	left, piece := binary.LittleEndian.Uint64(response.Payload), response.Payload[numberSize:]
	for {
		if uint64(len(piece)) != min(left, pieceSize) {
			return errMalformed
		}
		left -= uint64(len(piece))
		for len(f.asked) < window && uint64(len(f.asked))*pieceSize < left {
			if err := f.ask(ctx, methodNext, f.number); err != nil {
				return err
			}
		}
		if len(piece) > 0 {
			if _, err := dst.Write(piece); err != nil {
				return err
			}
		}
		if left == 0 {
			return nil
		}
		response.Free()
		if response, err = f.receive(ctx); err != nil {
			return err
		}
		piece = response.Payload
	}
}

func (f *fetch) ask(ctx context.Context, method string, payload []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	call, err := f.conn.Start(f.rank, f.service+"."+method, payload)
	if err != nil {
		return f.explain(ctx, err)
	}
	f.asked = append(f.asked, call)
	return nil
}

func (f *fetch) receive(ctx context.Context) (*flux.Message, error) {
	bounded, cancel := context.WithTimeout(ctx, f.patience)
	defer cancel()
	response, err := f.asked[0].Wait(bounded)
	f.asked = f.asked[1:]
	if err != nil {
		return nil, f.explain(ctx, err)
	}
	return response, nil
}

func (f *fetch) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case f.closing.Err() != nil:
		return dtl.ErrClosed
	case errors.Is(err, errnoRefused):
		return dtl.ErrRefused
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("flux_rpc: rank %d sent nothing for %v: %w", f.rank, f.patience, os.ErrDeadlineExceeded)
	case errors.Is(err, syscall.ENOSYS):
		return fmt.Errorf("flux_rpc: the service on rank %d is gone: %w", f.rank, syscall.ECONNREFUSED)
	}
	return fmt.Errorf("flux_rpc: rank %d: %w", f.rank, err)
}
