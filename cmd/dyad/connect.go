package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"strings"

	"github.com/rs/zerolog"

	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/peer"
	"dyad/internal/settings"
)

// dialOnce reports whether a service listens, without asking it anything.
func dialOnce(place settings.Place) (conn *net.UnixConn, err error) {
	err = local.WithShortPath(place.Socket(), func(path string) error {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	return conn, err
}

// controlRouter reaches the group's services without a service of its own.
func controlRouter(ctx context.Context, place settings.Place, roster peer.Roster) (*peer.Router, error) {
	mode := settings.TCP
	if place.FluxURI != "" {
		mode = settings.FluxRPC
	}
	return peer.NewRouter(ctx, peer.Config{Roster: roster, Backends: backends(place), ControlMode: mode, Transport: dtl.Config{Log: zerolog.Nop()}})
}

// session is a command's connection to its node's service.
type session struct {
	*local.Conn
	// env has the command's directories, as real paths.
	env  settings.Env
	node string
}

var directoryVariables = []string{"DYAD_PATH_PRODUCER", "DYAD_PATH_CONSUMER"}

// connect uses the service's directories, unless the environment names others.
func connect(ctx context.Context) (*session, error) {
	own := settings.FromOS()
	conn, env, err := local.Dial(ctx, own)
	named := cmp.Or(own["DYAD_PATH_PRODUCER"], own["DYAD_PATH_CONSUMER"]) != ""
	if errors.Is(err, local.ErrNoService) && own["FLUX_URI"] != "" {
		auto := maps.Clone(own)
		for _, variable := range append(directoryVariables, "DYAD_DTL_MODE") {
			delete(auto, variable)
		}
		if err = startOnDemand(auto, !named); err == nil {
			conn, env, err = local.Dial(ctx, own)
		}
	}
	if err != nil {
		return nil, err
	}
	conn.Close()
	s := &session{env: env, node: conn.Service["DYAD_NODE"]}
	for _, variable := range append(directoryVariables, "DYAD_PATH_ORIGIN") {
		if env[variable] != "" {
			if env[variable], err = settings.RealPath(forNode(env[variable], s.node)); err != nil {
				return nil, err
			}
		}
	}
	return s, s.greet()
}

// greet starts a connection with what env says now.
func (s *session) greet() (err error) {
	if s.Conn, err = local.NewConn(s.env); err == nil {
		s.Notice = func(line string) { warn("%s", line) }
	}
	return err
}

// resolve makes a user's path real. home is the directory of relative paths
// under DYAD_PATH_RELATIVE.
func (s *session) resolve(path, home string, follow bool) (string, error) {
	if path == "" {
		return "", errors.New("a path is empty")
	}
	path = forNode(path, s.node)
	if relative, _ := settings.Get(s.env, "DYAD_PATH_RELATIVE", settings.Switch); relative && !filepath.IsAbs(path) && home != "" {
		path = home + "/" + path
	}
	resolved, err := settings.RealPath(path)
	dir, base := filepath.Split(path)
	if follow || err != nil || strings.Trim(base, ".") == "" {
		return resolved, err
	}
	// A link to a managed directory stands for it; one inside is itself meant.
	dir, err = settings.RealPath(cmp.Or(dir, "."))
	if _, inside := settings.Below(home, dir); inside {
		resolved = filepath.Join(dir, base)
	}
	return resolved, err
}

func (s *session) producerDir() string {
	return cmp.Or(s.env["DYAD_PATH_PRODUCER"], s.env["DYAD_PATH_CONSUMER"])
}
func (s *session) consumerDir() string {
	return cmp.Or(s.env["DYAD_PATH_CONSUMER"], s.env["DYAD_PATH_PRODUCER"])
}

// ask makes a request about a path, and puts the path in a plain error.
func (s *session) ask(ctx context.Context, req local.Request, onData func(local.Reply) error) (local.Reply, error) {
	reply, err := s.Call(ctx, req, onData)
	var failure *local.Error
	if errors.As(err, &failure) && failure.Text == "" {
		err = fmt.Errorf("%s: %w", req.Path, failure.Errno)
	}
	return reply, err
}
