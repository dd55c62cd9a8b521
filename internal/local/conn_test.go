package local

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dyad/internal/settings"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newNode returns the variables of a node whose socket's path is too long
// for sun_path, and a Conn to it.
func newNode(t *testing.T) (settings.Env, *Conn) {
	env := settings.Env{"DYAD_STATE_DIR": t.TempDir() + "/" + strings.Repeat("d", 120)}
	conn, err := NewConn(env)
	must(t, err)
	t.Cleanup(conn.Close)
	return env, conn
}

// script plays the node's service. It hangs up on a request for which answer
// returns nil.
func script(t *testing.T, env settings.Env, answer func(Request) []Reply) *net.UnixListener {
	place, err := settings.Locate(env)
	must(t, errors.Join(err, place.Prepare()))
	var listener *net.UnixListener
	must(t, WithShortPath(place.Socket(), func(path string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path})
		return err
	}))
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go converse(conn, answer)
		}
	}()
	return listener
}

func converse(conn net.Conn, answer func(Request) []Reply) {
	defer conn.Close()
	for {
		frame := make([]byte, RequestHeader)
		if _, err := io.ReadFull(conn, frame); err != nil {
			return
		}
		size, _ := RequestSize(frame)
		frame = append(frame, make([]byte, size-RequestHeader)...)
		_, _ = io.ReadFull(conn, frame[RequestHeader:])
		replies := []Reply{{Payload: JoinStrings([]string{"DYAD_NODE=n", "DYAD_PATH_CONSUMER=/in"})}}
		if req := ParseRequest(frame); req.Op != OpHello {
			replies = answer(req)
		}
		if replies == nil {
			return
		}
		for _, reply := range replies {
			_, _ = conn.Write(append(reply.AppendHeader(nil), reply.Payload...))
		}
	}
}

func TestFramesGoWhereTheyBelong(t *testing.T) {
	env, conn := newNode(t)
	script(t, env, func(req Request) []Reply {
		return []Reply{{Kind: Waiting}, {Kind: Notice, Payload: []byte("notice")}, {Kind: Data, Payload: req.Rest},
			{Errno: syscall.Errno(req.A), Payload: []byte(req.Path)}}
	})
	var heard []string
	conn.Notice = func(line string) { heard = append(heard, line) }
	big := strings.Repeat("x", MaxPayload-2)
	done, err := conn.Call(t.Context(), Request{Op: OpRead, Path: "/f", Rest: []byte(big)}, func(frame Reply) error {
		heard = append(heard, string(frame.Payload))
		return nil
	})
	if err != nil || string(done.Payload) != "/f" || !slices.Equal(heard, []string{"notice", big}) {
		t.Errorf("got %q, %v after %.10q", done.Payload, err, heard)
	}
	if _, err = conn.Call(t.Context(), Request{Op: OpOpen, A: int64(syscall.ENOSPC), Path: "why"}, nil); !errors.Is(err, syscall.ENOSPC) || err.Error() != "why" {
		t.Errorf("a failure gave %v", err)
	}
	// A call that is given up half way must not leave its frames to the next.
	if _, err = conn.Call(t.Context(), Request{Op: OpRead, Path: "/old"}, func(Reply) error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("a failing receiver gave %v", err)
	}
	if done, err = conn.Call(t.Context(), Request{Op: OpRead, Path: "/new"}, nil); err != nil || string(done.Payload) != "/new" {
		t.Errorf("the next call gave %q, %v", done.Payload, err)
	}
}

func TestRequestIsRepeatedAfterAHangUp(t *testing.T) {
	env, conn := newNode(t)
	var tries atomic.Int64
	script(t, env, func(Request) []Reply {
		if tries.Add(1) < 3 {
			return nil
		}
		return []Reply{{Value: tries.Load()}}
	})
	if done, err := conn.Call(t.Context(), Request{Op: OpOpen}, nil); err != nil || done.Value != 3 {
		t.Errorf("got %+v, %v", done, err)
	}
}

func TestAbsentAndDeadServices(t *testing.T) {
	env, conn := newNode(t)
	if _, err := conn.Call(t.Context(), Request{}, nil); !errors.Is(err, ErrNoService) || errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("with no socket: %v", err)
	}
	script(t, env, nil).Close()
	conn.Patience = 50 * time.Millisecond
	if _, err := conn.Call(t.Context(), Request{}, nil); !errors.Is(err, ErrNoService) || !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("with a dead socket: %v", err)
	}
}

func TestContextEndsAWait(t *testing.T) {
	env, conn := newNode(t)
	ctx, cancel := context.WithCancel(t.Context())
	script(t, env, func(Request) []Reply { cancel(); return []Reply{{Kind: Waiting}} })
	if _, err := conn.Call(ctx, Request{Op: OpOpen}, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestOversizedRequestsAreNotSent(t *testing.T) {
	_, conn := newNode(t)
	for errno, req := range map[syscall.Errno]Request{
		syscall.ENAMETOOLONG: {Op: OpOpen, Path: strings.Repeat("p", 4096)},
		syscall.E2BIG:        {Op: OpPrefetch, Rest: make([]byte, MaxPayload+1)}} {
		if _, err := conn.Call(t.Context(), req, nil); !errors.Is(err, errno) {
			t.Errorf("got %v, want %v", err, errno)
		}
	}
}

func TestDialFillsInDirectoriesOnlyIfNoneIsNamed(t *testing.T) {
	env, _ := newNode(t)
	script(t, env, nil)
	for producer, consumer := range map[string]string{"": "/in", "/out": ""} {
		env["DYAD_PATH_PRODUCER"] = producer
		if producer == "" {
			delete(env, "DYAD_PATH_PRODUCER")
		}
		conn, filled, err := Dial(t.Context(), env)
		must(t, err)
		conn.Close()
		if filled["DYAD_PATH_CONSUMER"] != consumer || conn.Service["DYAD_NODE"] != "n" || env["DYAD_PATH_CONSUMER"] != "" {
			t.Errorf("%v became %v", env, filled)
		}
	}
}
