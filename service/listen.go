package service

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
	"dyad/internal/socket"
)

// maxSessions bounds the connections of programs, and so the waiters.
const maxSessions = 32768

func (s *Service) socketPath() string { return s.StateDir + "/socket" }

// listen replaces the socket in one step: programs take a missing one to mean
// that there is no service to wait for.
func (s *Service) listen() (err error) {
	if s.poller, err = socket.NewPoller(); err != nil {
		return err
	}
	fresh := s.socketPath() + ".new"
	os.Remove(fresh)
	err = local.WithShortPath(fresh, func(path string) (err error) {
		s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot make the service's socket: %w", err)
	}
	s.listener.SetUnlinkOnClose(false)
	if err := errors.Join(os.Chmod(fresh, 0o600), os.Rename(fresh, s.socketPath())); err != nil {
		s.listener.Close()
		return err
	}
	s.spawn(s.accept)
	return nil
}

func (s *Service) accept() {
	// A quarter of the descriptors stays free for files and peers.
	var files unix.Rlimit
	limit := maxSessions
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		limit = int(min(maxSessions, files.Cur/4*3))
	}
	for {
		raw, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			s.Log.Warn().Err(err).Msg("cannot accept a program")
			s.sleep(50 * time.Millisecond)
			continue
		}
		var conn *socket.Conn
		pid, err := local.SameUser(raw)
		if err == nil {
			conn, err = s.poller.Adopt(raw)
		}
		if err != nil {
			s.Log.Warn().Err(err).Msg("refused a program")
			raw.Close()
			continue
		}
		session := newSession(s, conn, pid)
		s.mu.Lock()
		if len(s.sessions) >= limit {
			session.refusal = fail(unix.EAGAIN, "the service has its limit of %d connections: run fewer programs at once", limit)
		}
		if s.closed {
			conn.Close()
		} else {
			s.sessions[session] = struct{}{}
			s.running.Go(session.run)
		}
		s.mu.Unlock()
	}
}
