// Package session is the service's front door on a Unix socket. It turns the
// frames of docs/socket-protocol.md into calls on package node, and has no rule
// of its own.
package session

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/internal/socket"
	"dyad/service/internal/background"
	"dyad/service/internal/keep"
	"dyad/service/internal/node"
)

const (
	// maxSessions bounds the connections of programs, and so the waiters.
	maxSessions = 32768
	// Thousands of requests at once would queue for the same locks, each on a deep
	// stack. So waits that end, and the first request of each connection past a
	// crowd of them, go on maxTurns at a time.
	maxTurns = 64
	crowd    = 1024
)

// Group is what the requests that concern no file ask of the service.
type Group interface {
	Status(context.Context) (local.Status, error)
	Probe(context.Context) ([]local.Probe, error)
	// Stop stops this service, and with all, the other nodes' too.
	Stop(ctx context.Context, all bool) error
	// Mount has every node show a namespace at a path, or with undo cease to.
	Mount(ctx context.Context, point, namespace string, undo bool) ([]local.NodeFailure, error)
	// Kept lists the rules of `dyad keep`.
	Kept(context.Context, peer.KeepQuery) (local.Kept, error)
	// Trace sends the nodes' events, as trace.Gather does.
	Trace(ctx context.Context, send func([]byte) error) error
	// Route returns the group's secret, and then a node's card.
	Route(ctx context.Context, node string) ([]byte, error)
}

// Config holds what a Server needs.
type Config struct {
	Socket string
	Node   *node.Node
	Group  Group
	Keeper *keep.Keeper
	// Greeting is the answer to HELLO.
	Greeting []string
	// Identify returns the pid at the other end of a connection, or refuses it.
	Identify   func(*net.UnixConn) (pid int, err error)
	Background *background.Group
	Log        zerolog.Logger
}

// Server accepts programs.
type Server struct {
	Config
	listener *net.UnixListener
	// socket tells this run's socket from a successor's.
	socket   disk.Stamp
	poller   *socket.Poller
	sessions atomic.Int64
	turns    chan struct{}
	// lastID starts at random, so that the ids of two nodes differ.
	lastID atomic.Uint64
}

// Listen replaces the socket in one step: programs take a missing one to mean
// that there is no service to wait for.
func Listen(config Config) (s *Server, err error) {
	s = &Server{Config: config, turns: make(chan struct{}, maxTurns)}
	// An id stays exact in JSON, which many read as a float.
	s.lastID.Store(rand.Uint64N(1 << 52))
	fresh := s.Socket + ".new"
	os.Remove(fresh)
	err = local.WithShortPath(fresh, func(path string) (err error) {
		s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot make the service's socket: %w", err)
	}
	s.listener.SetUnlinkOnClose(false)
	s.socket, _ = disk.Lstat(fresh)
	if err = errors.Join(os.Chmod(fresh, 0o600), os.Rename(fresh, s.Socket)); err == nil {
		s.poller, err = socket.NewPoller()
	}
	if err != nil {
		s.listener.Close()
		return nil, err
	}
	s.Background.Go(s.accept)
	return s, nil
}

// RemoveSocket tells programs that the service has stopped, and not died.
func (s *Server) RemoveSocket() {
	if now, _ := disk.Lstat(s.Socket); now.SameBytes(s.socket) {
		os.Remove(s.Socket)
	}
}

// StopAccepting refuses new programs. The others' sessions end with Background.
func (s *Server) StopAccepting() { s.listener.Close() }

// Close releases the Server once its sessions have ended.
func (s *Server) Close() { s.poller.Close() }

func (s *Server) accept() {
	// A quarter of the descriptors stays free for files and peers.
	var files unix.Rlimit
	limit := int64(maxSessions)
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		limit = int64(min(maxSessions, files.Cur/4*3))
	}
	for {
		raw, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			s.Log.Warn().Err(err).Msg("cannot accept a program")
			_ = retry.Sleep(s.Background.Context(), 50*time.Millisecond)
			continue
		}
		var conn *socket.Conn
		pid, err := s.Identify(raw)
		if err == nil {
			conn, err = s.poller.Adopt(raw)
		}
		if err != nil {
			s.Log.Warn().Err(err).Msg("refused a program")
			raw.Close()
			continue
		}
		session := &session{server: s, conn: conn, pid: pid, in: make([]byte, sessionBuffer)}
		if s.sessions.Add(1) > limit {
			session.refusal = failure.New(unix.EAGAIN, "the service has its limit of %d connections: run fewer programs at once", limit)
		}
		if !s.Background.Go(session.start) {
			session.close()
		}
	}
}
