package session

import (
	"fmt"
	"os"
	"slices"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

var errCutOff = fmt.Errorf("%w: it was told that its call had timed out", failure.ErrGaveUp)

// result is what a request's DONE frame carries.
type result struct {
	local.Reply
	placeholder *store.Placeholder
	// file is a stream, or is lent.
	file *os.File
	// sent says that the frame has gone out with the last of the data.
	sent bool
}

// locked runs a write to the connection.
func (s *session) locked(done bool, write func() error) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.cutOff {
		return errCutOff
	}
	if done {
		s.unanswered = nil
	}
	if err := write(); err != nil {
		return fmt.Errorf("%w: %w", failure.ErrGaveUp, err)
	}
	return nil
}

func (s *session) write(reply *local.Reply) error {
	ctx := s.server.Background.Context()
	s.out = reply.AppendHeader(s.out[:0])
	if len(reply.Payload) > sessionBuffer {
		return s.conn.WriteParts(ctx, s.out, reply.Payload)
	}
	s.out = append(s.out, reply.Payload...)
	return s.conn.Write(ctx, s.out, false, 0)
}

// send writes a frame that is not the last.
func (s *session) send(reply local.Reply) error {
	return s.locked(false, func() error { return s.write(&reply) })
}

func (s *session) sendDone(res *result) error {
	if res.sent {
		return nil
	}
	return s.locked(true, func() error {
		if p := res.placeholder; p != nil {
			res.Outcome, res.Value = res.Outcome|local.Placeholder, int64(p.Inode)
			return s.conn.WriteWithFile(s.server.Background.Context(), res.AppendHeader(nil), p.FD)
		} else if res.file != nil {
			return s.conn.WriteWithFile(s.server.Background.Context(), append(res.AppendHeader(nil), res.Payload...), int(res.file.Fd()))
		}
		return s.write(&res.Reply)
	})
}

// sendPiece writes a piece of a range, and with the last one DONE in the same
// go. The program may take its time to read it.
func (s *session) sendPiece(res *result, position int64, piece []byte, last bool) error {
	defer request.Pause(s.ctx)()
	data := local.Reply{Kind: local.Data, Value: position, Payload: piece}
	res.Value = position + int64(len(piece))
	if !last {
		return s.send(data)
	} else if len(piece) == 0 {
		return nil
	}
	res.sent = true
	return s.locked(true, func() error {
		s.out = res.AppendHeader(data.AppendHeader(s.out[:0]))
		return s.conn.WriteParts(s.server.Background.Context(), s.out[:local.ReplyHeader], piece, s.out[local.ReplyHeader:])
	})
}

// sendData sends a finished result of any size in DATA frames.
func (s *session) sendData(payload []byte) error {
	defer request.Pause(s.ctx)()
	for piece := range slices.Chunk(payload, local.MaxPayload) {
		if err := s.send(local.Reply{Kind: local.Data, Payload: piece}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) sendProgress(p local.Progress) error {
	return s.send(local.Reply{Kind: local.Data, Payload: p.Append(nil)})
}

// Waiting implements node.Conn.
func (s *session) Waiting() error { return s.send(local.Reply{Kind: local.Waiting}) }

// Notice implements node.Conn.
func (s *session) Notice(line string) error {
	return s.send(local.Reply{Kind: local.Notice, Payload: []byte(line)})
}

// Watch implements node.Conn.
func (s *session) Watch() <-chan struct{} {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.conn.Watch()
}

// GaveUp implements node.Conn.
func (s *session) GaveUp() bool { return !s.conn.Silent() }
