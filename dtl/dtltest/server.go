package dtltest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"dyad/dtl"
)

type action int64

const (
	answer action = iota
	refuse
	echo // reply with the request
	hold // announce the request, and answer once released
)

const refusalText = "a reason that must stay with the owner"

// order is a request: Head bytes of head, then a range of the file.
type order struct {
	Action               action
	Head, Offset, Length int64
}

func (o order) encode() []byte {
	var request []byte
	for _, field := range []int64{int64(o.Action), o.Head, o.Offset, o.Length} {
		request = binary.LittleEndian.AppendUint64(request, uint64(field))
	}
	return request
}

// decode takes a request that is too short for an order to ask for an echo.
func decode(request []byte) order {
	if len(request) < 32 {
		return order{Action: echo}
	}
	field := func(i int) int64 { return int64(binary.LittleEndian.Uint64(request[8*i:])) }
	return order{action(field(0)), field(1), field(2), field(3)}
}

func (o order) head() []byte { return content()[mib+o.Offset%mib:][:o.Head] }

// server is the Handler of every owner. It keeps count of its replies.
type server struct {
	file    *os.File
	held    chan struct{} // receives for each request on hold
	release chan struct{} // lets one go, or all when closed

	running, accepted, done, sent atomic.Int64
	fault                         atomic.Pointer[string]
}

func openServer(path string) (*server, error) {
	file, err := os.Open(path)
	return &server{file: file, held: make(chan struct{}, 64), release: make(chan struct{})}, err
}

func newServer(t testing.TB, path string) *server {
	s, err := openServer(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.settled(); err != nil {
			t.Errorf("after Close: %v", err)
		}
		s.file.Close()
	})
	return s
}

func (s *server) blame(fault string) { s.fault.Store(&fault) }

func (s *server) handle(ctx context.Context, request []byte, reply *dtl.Reply) error {
	s.running.Add(1)
	defer s.running.Add(-1)
	if len(reply.Head) != 0 || reply.FD != 0 || reply.Offset != 0 || reply.Length != 0 || reply.Done != nil {
		s.blame("a Reply arrived with something in it")
	}
	o := decode(request)
	switch o.Action {
	case refuse:
		reply.Head = append(reply.Head, refusalText...)
		reply.Done = func(int64) { s.blame("Done was called after a refusal") }
		return errors.New(refusalText)
	case echo:
		reply.Head = append(reply.Head, request...)
		return nil
	case hold:
		before := bytes.Clone(request)
		s.held <- struct{}{}
		select {
		case <-s.release:
		case <-ctx.Done():
			return ctx.Err()
		}
		if !bytes.Equal(before, request) {
			s.blame("a request changed under its Handler")
		}
	}
	reply.Head = append(reply.Head, o.head()...)
	reply.FD, reply.Offset, reply.Length = int(s.file.Fd()), o.Offset, o.Length
	var called atomic.Bool
	reply.Done = func(sent int64) {
		if called.Swap(true) {
			s.blame("Done was called twice")
		}
		if sent < 0 || sent > o.Length {
			s.blame(fmt.Sprintf("Done(%d) for a range of %d bytes", sent, o.Length))
		}
		s.sent.Add(sent)
		s.done.Add(1)
	}
	s.accepted.Add(1)
	return nil
}

// settled returns nil if no Handler runs and each Done was called once.
func (s *server) settled() error {
	if fault := s.fault.Load(); fault != nil {
		return errors.New(*fault)
	}
	if running := s.running.Load(); running != 0 {
		return fmt.Errorf("%d Handlers still run", running)
	}
	if accepted, done := s.accepted.Load(), s.done.Load(); accepted != done {
		return fmt.Errorf("Done was called for %d of %d replies", done, accepted) //nolint:staticcheck // Done is a name
	}
	return nil
}
