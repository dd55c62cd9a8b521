//go:build flux

package fluxrpc

import (
	"encoding/binary"
	"strings"
	"sync"
	"syscall"
	"time"

	"dyad/dtl"
	"dyad/internal/flux"
)

const (
	// errnoRefused is one that no broker sends.
	errnoRefused = syscall.EKEYREJECTED
	errnoEnded   = syscall.ECONNRESET
	// methodDisconnect is what a broker sends for a client that has gone.
	methodDisconnect = "disconnect"
)

type streamKey struct {
	sender string
	number uint64
}

// stream is the owner's side of a fetch.
type stream struct {
	// asked is closed when the stream leaves the Transport's map.
	asked chan *flux.Message
}

type buffer [numberSize + pieceSize]byte

var (
	buffers = sync.Pool{New: func() any { return new(buffer) }}
	replies = sync.Pool{New: func() any { return new(dtl.Reply) }}
)

func (t *transport) onRequest(request *flux.Message) {
	t.mu.Lock()
	errno := t.dispatch(request)
	t.mu.Unlock()
	if errno != 0 {
		t.fail(request, errno)
	}
}

// dispatch takes over the request unless it returns an errno. The caller holds mu.
func (t *transport) dispatch(request *flux.Message) syscall.Errno {
	_, method, _ := strings.Cut(request.Topic, ".")
	key := streamKey{sender: request.Sender()}
	if method == methodDisconnect {
		for other := range t.streams {
			if other.sender == key.sender {
				t.end(other)
			}
		}
		return errnoEnded
	}
	if len(request.Payload) < numberSize || len(request.Payload) > numberSize+dtl.MaxRequest {
		return syscall.EPROTO
	}
	key.number = binary.LittleEndian.Uint64(request.Payload)
	switch s := t.streams[key]; {
	case t.closing.Err() != nil:
	case method == methodOpen && s == nil:
		s = &stream{asked: make(chan *flux.Message, window)}
		t.streams[key] = s
		t.serving.Go(func() { t.serve(key, s, request) })
		return 0
	case method == methodNext && s != nil && len(s.asked) < window:
		s.asked <- request
		return 0
	default: // a drop, or a request that does not fit the stream's state
		t.end(key)
	}
	return errnoEnded
}

// end makes a stream stop, if it still runs. The caller holds mu.
func (t *transport) end(key streamKey) {
	if s := t.streams[key]; s != nil {
		delete(t.streams, key)
		close(s.asked)
	}
}

func (t *transport) fail(request *flux.Message, errno syscall.Errno) {
	_ = t.conn.Respond(request, errno, nil)
	request.Free()
}

func (t *transport) serve(key streamKey, s *stream, request *flux.Message) {
	reply := replies.Get().(*dtl.Reply)
	if err := t.handler(t.closing, request.Payload[numberSize:], reply); err != nil {
		t.fail(request, errnoRefused)
	} else {
		reply.Finish(t.send(s, request, reply))
		if cap(reply.Head) <= pieceSize {
			replies.Put(reply)
		}
	}
	t.mu.Lock()
	t.end(key)
	t.mu.Unlock()
	for request := range s.asked {
		t.fail(request, errnoEnded)
	}
}

// send answers each request with a piece, and returns how much went out.
func (t *transport) send(s *stream, request *flux.Message, reply *dtl.Reply) (sent int64) {
	for ; request != nil; request = t.awaitRequest(s) {
		size := min(reply.Size()-sent, pieceSize)
		if err := t.sendPiece(request, reply, sent, size); err != nil {
			t.fail(request, syscall.EIO)
			break
		}
		request.Free()
		if sent += size; sent == reply.Size() {
			break
		}
	}
	return sent
}

func (t *transport) sendPiece(request *flux.Message, reply *dtl.Reply, at, size int64) error {
	memory := buffers.Get().(*buffer)
	defer buffers.Put(memory)
	payload := memory[numberSize : numberSize+size]
	if err := reply.Fill(payload, at); err != nil {
		return err
	}
	if at == 0 {
		payload = memory[:numberSize+size]
		binary.LittleEndian.PutUint64(payload, uint64(reply.Size()))
	}
	return t.conn.Respond(request, 0, payload)
}

// awaitRequest returns nil if the stream is over.
func (t *transport) awaitRequest(s *stream) *flux.Message {
	// The consumer asks again only after it has written a piece.
	timer := time.NewTimer(2 * t.patience)
	defer timer.Stop()
	select {
	case request := <-s.asked:
		return request
	case <-timer.C:
	case <-t.closing.Done():
	}
	return nil
}
