package tcp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"dyad/dtl"
)

const version1Request = "DYT1\x05\x00\x00\x00hello"

func openForTest(t testing.TB, config dtl.Config) dtl.Transport {
	rail, err := Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { rail.Close() })
	return rail
}

func echo(_ context.Context, request []byte, reply *dtl.Reply) error {
	if string(request) == "no" {
		return errors.New("refused")
	}
	reply.Head = append(reply.Head, request...)
	return nil
}

// send writes the pieces and returns all that comes back before the hang-up.
func send(t *testing.T, addr string, hangUp bool, pieces ...string) string {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.SetDeadline(time.Now().Add(30 * time.Second))
	for i, piece := range pieces {
		time.Sleep(time.Duration(min(i, 1)) * time.Millisecond)
		_, _ = io.WriteString(conn, piece)
	}
	if hangUp {
		_ = conn.(*net.TCPConn).CloseWrite()
	}
	reply, err := io.ReadAll(conn)
	if timeout := net.Error(nil); errors.As(err, &timeout) && timeout.Timeout() {
		t.Fatalf("the connection stayed open after %q", pieces)
	}
	return string(reply)
}

func TestVersion1FramesInAnyPieces(t *testing.T) {
	addr := openForTest(t, dtl.Config{Handler: echo}).Addr()
	for cut := range len(version1Request) {
		if got := send(t, addr, true, version1Request[:cut], version1Request[cut:]); got != "\x05\x00\x00\x00\x00\x00\x00\x00hello" {
			t.Errorf("split at %d: got %q", cut, got)
		}
	}
	if got := send(t, addr, false, "DYT1\x02\x00\x00\x00no"); got != strings.Repeat("\xff", 8) {
		t.Errorf("a refusal is %q", got)
	}
}

func TestBadFramesAreDropped(t *testing.T) {
	patient := openForTest(t, dtl.Config{Handler: echo, Timeout: time.Hour}).Addr()
	hasty := openForTest(t, dtl.Config{Handler: echo, Timeout: 20 * time.Millisecond}).Addr()
	for frame, addr := range map[string]string{"DYT2\x05\x00\x00\x00hello": patient, "DYT1\x01\x00\x01\x00": patient,
		version1Request + "!": patient, "": hasty, "DYT": hasty, version1Request[:10]: hasty} {
		if got := send(t, addr, false, frame); got != "" {
			t.Errorf("%q was answered with %q", frame, got)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add(version1Request)
	f.Add("DYT1\xff\xff\xff\xff")
	addr := openForTest(f, dtl.Config{Handler: echo}).Addr()
	f.Fuzz(func(t *testing.T, frame string) {
		got := send(t, addr, true, frame)
		if got != "" && (!strings.HasPrefix(frame, tag) || got[7] == 0 && !strings.HasPrefix(frame[headerSize:], got[headerSize:][:le.Uint64([]byte(got))])) {
			t.Errorf("answered with %q", got)
		}
	})
}

// Success means just the bytes that the reply announced.
func FuzzReply(f *testing.F) {
	for _, length := range []uint64{0, 4, 5, 6, refusal} {
		f.Add(append(le.AppendUint64(nil, length), "hello"...))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	defer listener.Close()
	caller := openForTest(f, dtl.Config{}).(*transport)
	f.Fuzz(func(t *testing.T, reply []byte) {
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.ReadFull(conn, make([]byte, headerSize))
				_, _ = conn.Write(reply)
				conn.Close()
			}
		}()
		var got bytes.Buffer
		err := caller.Fetch(t.Context(), listener.Addr().String(), nil, &got)
		caller.forget(listener.Addr().String())
		whole := len(reply) >= headerSize && le.Uint64(reply) == uint64(len(reply)-headerSize)
		if whole && err != nil || err == nil && (uint64(got.Len()) != le.Uint64(reply) || !bytes.HasPrefix(reply[headerSize:], got.Bytes())) {
			t.Errorf("got %q, %v", got.Bytes(), err)
		}
	})
}
