package session

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/request"
	"dyad/internal/socket"
	"dyad/service/internal/node"
)

const (
	// sessionBuffer holds a usual request; a waiter keeps no more than this.
	sessionBuffer = 512
	// turnTime is the longest that a session holds one of the maxTurns.
	turnTime = 100 * time.Millisecond
	// overdueTime is how long a call may outlast its context before it is taken
	// to be stuck in the kernel, as on a file system that hangs.
	overdueTime = 150 * time.Millisecond
)

// session is one connection of a program, served by one goroutine at a time.
type session struct {
	server  *Server
	conn    *socket.Conn
	pid     int
	refusal error
	// caller is set by HELLO.
	caller *node.Caller
	in     []byte
	filled int

	// ctx is the context of the request being served, until end is called.
	ctx context.Context
	end func()
	// turn runs while the session holds one of the maxTurns.
	turn *time.Timer

	// sending guards the connection and these fields against answerOverdue.
	sending sync.Mutex
	out     []byte
	// unanswered is the context of the request that is owed its DONE frame.
	unanswered context.Context
	cutOff     bool
}

func (s *session) start() {
	if s.server.sessions.Load() > crowd {
		s.takeTurn(s.server.Background.Context())
	}
	s.run()
}

func (s *session) run() {
	service := s.server.Background.Context()
	// A request that was parked must hear that the service has stopped.
	for service.Err() == nil || s.ctx != nil {
		req, size, err := s.readRequest(service)
		if err != nil {
			if s.filled > 0 {
				s.server.Log.Warn().Err(err).Int("pid", s.pid).Msg("dropped a program that sent a cut or oversized request")
			}
			break
		}
		wasParked := s.ctx != nil
		if !wasParked {
			s.begin(service, &req)
		}
		err = s.answer(&req)
		if errors.Is(err, node.ErrParked) {
			s.endTurn()
			if s.server.Background.Go(s.park) {
				return
			}
			continue
		}
		s.finish()
		if err != nil || s.caller == nil {
			break
		}
		if req.Op != local.OpHello {
			s.endTurn()
		}
		s.consume(size)
		// Thousands may be answered before their programs get to run, and each
		// would hold a deep stack until then.
		if wasParked && s.server.Background.Go(s.run) {
			return
		}
	}
	s.close()
}

// begin gives a request its context.
func (s *session) begin(service context.Context, req *local.Request) {
	var timeout time.Duration
	if s.caller != nil {
		timeout = s.caller.Timeout
		// A rename fetches its source, and then looks at and holds its target.
		if req.Op != local.OpStat && req.Op != local.OpHold && req.Op != local.OpReserve {
			s.caller.Unpin()
		}
	}
	ctx, end := request.New(service, s.server.lastID.Add(1), timeout)
	s.ctx, s.end = ctx, end
	if timeout == 0 {
		return
	}
	s.sending.Lock()
	s.unanswered = ctx
	s.sending.Unlock()
	path := req.Path
	unwatch := context.AfterFunc(ctx, func() { s.server.Background.After(overdueTime, func() { s.answerOverdue(ctx, path) }) })
	s.end = func() {
		unwatch()
		end()
	}
}

func (s *session) finish() {
	if s.caller != nil {
		s.caller.EndWait()
	}
	if s.ctx != nil {
		s.end()
		s.ctx = nil
	}
}

// answerOverdue answers for a call that does not return, and hangs up, since
// the session cannot take another request until it does.
func (s *session) answerOverdue(ctx context.Context, path string) {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.unanswered == ctx {
		stuck := failure.At(path, failure.Interrupted(ctx, "a file system or a transport does not answer the service"))
		s.server.Log.Warn().Uint64("request", request.ID(ctx)).Int("pid", s.pid).Msg(stuck.Text)
		_ = s.write(&local.Reply{Errno: stuck.Errno, Payload: []byte(stuck.Text)})
		s.conn.Interrupt()
		s.cutOff = true
	}
}

// park sleeps in a new goroutine, whose stack is a quarter of what answering a
// request takes, and then starts the request over.
func (s *session) park() {
	if s.caller.Sleep(s.ctx) != nil {
		s.close()
		return
	}
	s.takeTurn(s.ctx)
	s.run()
}

func (s *session) takeTurn(ctx context.Context) {
	turns := s.server.turns
	select {
	case turns <- struct{}{}:
		s.turn = time.AfterFunc(turnTime, func() { <-turns })
	case <-ctx.Done():
	}
}

func (s *session) endTurn() {
	if s.turn != nil && s.turn.Stop() {
		<-s.server.turns
	}
	s.turn = nil
}

func (s *session) close() {
	s.finish()
	s.endTurn()
	s.sending.Lock()
	s.unanswered = nil
	s.conn.Close()
	s.sending.Unlock()
	if s.caller != nil {
		s.caller.Close()
	}
	s.server.sessions.Add(-1)
}

func (s *session) readRequest(ctx context.Context) (req local.Request, size int, err error) {
	if err = s.fill(ctx, local.RequestHeader); err == nil {
		size, err = local.RequestSize(s.in)
	}
	if err == nil {
		err = s.fill(ctx, size)
	}
	if err != nil {
		return req, 0, err
	}
	return local.ParseRequest(s.in[:size]), size, nil
}

func (s *session) fill(ctx context.Context, size int) error {
	if size > len(s.in) {
		s.in = append(s.in, make([]byte, size-len(s.in))...)
	}
	if s.filled >= size {
		return nil
	}
	n, err := s.conn.Read(ctx, s.in[s.filled:], size-s.filled, 0)
	s.filled += n
	return err
}

// consume drops a request from the buffer, which shrinks again after a large one.
func (s *session) consume(size int) {
	s.filled = copy(s.in, s.in[size:s.filled])
	if len(s.in) > sessionBuffer && s.filled <= sessionBuffer {
		s.in = slices.Clone(s.in[:sessionBuffer])
	}
}

// answer is the one exit of every request. Its error ends the session, or parks it.
func (s *session) answer(req *local.Request) error {
	var res result
	err := s.dispatch(s.ctx, req, &res)
	if errors.Is(err, failure.ErrGaveUp) || errors.Is(err, node.ErrParked) {
		return err
	}
	if s.caller != nil {
		s.caller.PassOn(s.ctx, req.Path)
		if req.Op == local.OpMove || req.Op == local.OpLink {
			s.caller.PassOn(s.ctx, string(req.Rest))
		}
	}
	if err != nil {
		if s.server.Background.Context().Err() != nil {
			err = failure.ErrStopped
		}
		failed := failure.At(req.Path, err)
		if failed.Text != "" {
			s.server.Log.Warn().Uint64("request", request.ID(s.ctx)).Int("pid", s.pid).Msg(failed.Text)
		}
		res = result{Reply: local.Reply{Errno: failed.Errno, Payload: []byte(failed.Text)}}
	}
	if event := s.server.Log.Debug(); event != nil {
		event.Uint64("request", request.ID(s.ctx)).Int("pid", s.pid).Uint16("op", uint16(req.Op)).Uint32("flags", uint32(req.Flags)).
			Str("path", req.Path).Int("errno", int(res.Errno)).Msg("request")
	}
	if res.placeholder != nil {
		defer unix.Close(res.placeholder.FD)
	} else if res.file != nil {
		defer res.file.Close()
	}
	err = s.sendDone(&res)
	if errors.Is(err, errCutOff) && res.Outcome&local.Track != 0 {
		// The program was told that its open had failed.
		_ = s.caller.Release(s.server.Background.Context(), req.Path, local.Failed)
	}
	return err
}
