package service

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/socket"
)

// sessionBuffer holds a usual request; a waiter keeps no more than this.
const sessionBuffer = 512

// session is one connection of a program, served by one goroutine at a time.
type session struct {
	svc     *Service
	conn    *socket.Conn
	pid     int
	refusal error
	program *program
	in      []byte
	filled  int
	out     []byte
	pinned  *pin
	walk    walk
	supply  supply
	parked  *wait
	// turn runs while a request that was parked holds one of Service.turns.
	turn *time.Timer
	// waiting is what the program waits for, for `dyad status`.
	waiting atomic.Pointer[local.Stayed]
}

func newSession(svc *Service, conn *socket.Conn, pid int) *session {
	return &session{svc: svc, conn: conn, pid: pid, in: make([]byte, sessionBuffer)}
}

func (s *session) run() {
	// A request that was parked must hear that the service has stopped.
	for s.svc.ctx.Err() == nil || s.parked != nil {
		req, size, err := s.readRequest()
		if err != nil {
			if s.filled > 0 {
				s.svc.Log.Warn().Err(err).Int("pid", s.pid).Msg("dropped a program that sent a cut or oversized request")
			}
			break
		}
		// A rename fetches its source, and then looks at its target.
		if req.Op != local.OpStat {
			s.svc.cache.unpin(&s.pinned)
		}
		err = s.answer(&req)
		if s.endTurn(); errors.Is(err, errParked) {
			s.svc.running.Go(s.park)
			return
		}
		if s.unpark(); err != nil || s.program == nil {
			break
		}
		if s.filled = copy(s.in, s.in[size:s.filled]); len(s.in) > sessionBuffer && s.filled <= sessionBuffer {
			s.in = slices.Clone(s.in[:sessionBuffer])
		}
	}
	s.close()
}

func (s *session) close() {
	s.endTurn()
	s.unpark()
	s.conn.Close()
	s.svc.cache.unpin(&s.pinned)
	s.svc.mu.Lock()
	defer s.svc.mu.Unlock()
	delete(s.svc.sessions, s)
}

func (s *session) readRequest() (req local.Request, size int, err error) {
	if err = s.fill(local.RequestHeader); err == nil {
		size, err = local.RequestSize(s.in)
	}
	if err == nil {
		err = s.fill(size)
	}
	if err != nil {
		return req, 0, err
	}
	return local.ParseRequest(s.in[:size]), size, nil
}

func (s *session) fill(size int) error {
	if size > len(s.in) {
		s.in = append(s.in, make([]byte, size-len(s.in))...)
	}
	if s.filled >= size {
		return nil
	}
	n, err := s.conn.Read(s.svc.ctx, s.in[s.filled:], size-s.filled, 0)
	s.filled += n
	return err
}

// result is what a request's DONE frame carries.
type result struct {
	local.Reply
	ghost *ghost
	// sent says that the frame has gone out with the last of the data.
	sent bool
}

func (s *session) answer(req *local.Request) error {
	var res result
	err := s.dispatch(req, &res)
	if errors.Is(err, errHungUp) || errors.Is(err, errParked) {
		return err
	}
	if err != nil {
		if s.svc.ctx.Err() != nil {
			err = errStopped
		}
		failure := describe(req.Path, err)
		if failure.Text != "" {
			s.svc.Log.Warn().Int("pid", s.pid).Msg(failure.Text)
		}
		res.Reply = local.Reply{Errno: failure.Errno, Payload: []byte(failure.Text)}
	}
	s.svc.Log.Debug().Int("pid", s.pid).Uint16("op", uint16(req.Op)).Uint32("flags", uint32(req.Flags)).
		Str("path", req.Path).Int("errno", int(res.Errno)).Msg("request")
	if res.sent {
		return nil
	} else if res.ghost != nil {
		defer unix.Close(res.ghost.fd)
		res.Outcome |= local.Ghost
		return s.conn.WriteWithFile(s.svc.ctx, res.AppendHeader(nil), res.ghost.fd)
	}
	return s.send(&res.Reply)
}

// send writes a frame.
func (s *session) send(reply *local.Reply) (err error) {
	ctx := s.svc.ctx
	s.out = reply.AppendHeader(s.out[:0])
	if len(reply.Payload) <= sessionBuffer {
		s.out = append(s.out, reply.Payload...)
		err = s.conn.Write(ctx, s.out, false, 0)
	} else {
		err = s.conn.WriteParts(ctx, s.out, reply.Payload)
	}
	return hungUp(err)
}

// sendLast writes a DATA frame, unless it is empty, and DONE in one go.
func (s *session) sendLast(data, done *local.Reply) error {
	if len(data.Payload) == 0 {
		return s.send(done)
	}
	s.out = done.AppendHeader(data.AppendHeader(s.out[:0]))
	return hungUp(s.conn.WriteParts(s.svc.ctx, s.out[:local.ReplyHeader], data.Payload, s.out[local.ReplyHeader:]))
}

func hungUp(err error) error {
	if err != nil {
		return fmt.Errorf("%w: %w", errHungUp, err)
	}
	return nil
}

// sendData sends a payload of any size in DATA frames.
func (s *session) sendData(payload []byte) error {
	for piece := range slices.Chunk(payload, local.MaxPayload) {
		if err := s.send(&local.Reply{Kind: local.Data, Payload: piece}); err != nil {
			return err
		}
	}
	return nil
}
