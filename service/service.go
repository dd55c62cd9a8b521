// Package service is a node's service. It answers the programs of its node over
// a Unix socket, publishes what they write, fetches what they open, and serves
// bytes to other nodes.
//
// This package only wires the parts together. docs/architecture.md has their
// map, and follows a file through them.
package service

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/client/fetch"
	"dyad/dtl"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/internal/trace"
	"dyad/service/internal/background"
	"dyad/service/internal/keep"
	"dyad/service/internal/metrics"
	"dyad/service/internal/node"
	"dyad/service/internal/origin"
	"dyad/service/internal/serve"
	"dyad/service/internal/session"
	"dyad/service/internal/store"
	"dyad/service/internal/writers"
)

// leaveTime is how long a service that stops tries to reach the catalog.
const leaveTime = 2 * time.Second

// Config holds what a Service needs.
type Config struct {
	Node string
	// StateDir holds the socket and the ledger. The caller sees to it that no
	// other service uses it.
	StateDir string
	// Catalog is the caller's to close, after the Service.
	Catalog  catalog.Catalog
	Backends []dtl.Backend
	// ControlMode is the transport that every node of the group runs.
	ControlMode string
	Modes       settings.Modes
	Rails       []string
	// FastInterface, if set, carries TCP between the nodes that it connects.
	FastInterface string
	// Transport holds the settings that all transports share.
	Transport dtl.Config

	// Producer and Consumer are for programs that name no directory.
	Producer, Consumer string

	Origin string
	// Capacity bounds the bytes of copies; zero means the disk's.
	Capacity   int64
	NoChecksum bool
	// Posix makes the group's directories behave as one file system. All nodes must agree.
	Posix bool
	// KeepMark, if set, is a file to be there while the group has a rule of `dyad keep`.
	KeepMark string
	// Trace has the node record its events.
	Trace bool
	// Metrics is the address at which to serve Prometheus metrics, if any.
	Metrics string
	// Mounts, if set, keeps the node's mounts.
	Mounts Mounts
	Log    zerolog.Logger
}

// Mounts starts and ends the processes that show a node's directory through FUSE.
type Mounts interface {
	Mount(ctx context.Context, point, namespace string) error
	// Unmount takes an empty point for all.
	Unmount(ctx context.Context, point string) error
	Points() []string
}

// Overlap reports whether one directory is, or lies below, the other.
func Overlap(a, b string) bool { return settings.Overlap(a, b) }

// Service is a running service.
type Service struct {
	Config
	background *background.Group
	counts     *metrics.Metrics
	store      *store.Store
	writers    *writers.Writers
	server     *serve.Server
	router     *peer.Router
	node       *node.Node
	keeper     *keep.Keeper
	exporter   *metrics.Server
	sessions   *session.Server

	// wired is closed when the parts that answer peers are in place, and joined when the node is a member.
	wired, joined chan struct{}
	stopAsked     chan struct{}
	askStop       func()
}

// Start returns once the service answers programs and peers, and the catalog
// has all that the ledger says was published here.
func Start(ctx context.Context, config Config) (*Service, error) {
	return start(ctx, config, local.SameUser)
}

// start takes the function that tells which process is behind a connection.
func start(ctx context.Context, config Config, identify func(*net.UnixConn) (int, error)) (*Service, error) {
	s := &Service{Config: config, background: background.New(), counts: metrics.New(), wired: make(chan struct{}), joined: make(chan struct{}), stopAsked: make(chan struct{})}
	s.askStop = sync.OnceFunc(func() { close(s.stopAsked) })
	err := s.wire(ctx)
	if err == nil {
		err = s.recover(ctx)
	}
	if err == nil {
		s.sessions, err = session.Listen(session.Config{Socket: s.StateDir + "/socket", Node: s.node, Group: group{s}, Keeper: s.keeper,
			Identify: identify, Background: s.background, Log: s.Log,
			Greeting: []string{"DYAD_NODE=" + s.Node, "DYAD_KVS_NAMESPACE=" + catalog.DefaultNamespace,
				"DYAD_PATH_PRODUCER=" + s.Producer, "DYAD_PATH_CONSUMER=" + s.Consumer, "DYAD_POSIX=" + strconv.FormatBool(s.Posix)}})
	}
	if err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

func (s *Service) wire(ctx context.Context) (err error) {
	var tracer *trace.Recorder
	if s.Trace {
		tracer = trace.NewRecorder()
		tracer.Ongoing = s.ongoing
	}
	s.store, err = store.Open(store.Config{Node: s.Node, LedgerPath: s.StateDir + "/ledger", Catalog: s.Catalog,
		Capacity: s.Capacity, NoChecksum: s.NoChecksum, Posix: s.Posix, Background: s.background, Metrics: s.counts, Trace: tracer, Log: s.Log})
	if err != nil {
		return err
	}
	s.writers = writers.New(s.store)
	origins := origin.New(origin.Config{Posix: s.Posix, Background: s.background, Metrics: s.counts})
	s.server = serve.New(s.store, serve.Control{Status: s.status, Stop: s.askStop, TaskRunning: s.writers.TaskRunning, Raise: s.raise, Listing: origins.Page, Mount: s.mount,
		Saved: s.saved, Yield: s.yield, Answerer: s.answerer,
		Changed: func(ctx context.Context, f store.File) error { return s.writers.Changed(ctx, f, writers.Program{}) }})
	transport := s.Transport
	transport.Handler, transport.Log = s.server.Handle, s.Log
	transport.Timeout = cmp.Or(transport.Timeout, fetch.StallTime)
	s.router, err = peer.NewRouter(ctx, peer.Config{Node: s.Node, Roster: s.Catalog, Backends: s.Backends,
		ControlMode: s.ControlMode, Modes: s.Modes, Rails: s.Rails, Posix: s.Posix, FastInterface: s.FastInterface, Transport: transport})
	if err != nil {
		return err
	}
	if hosted, ok := s.Catalog.(catalog.Hosted); ok {
		hosted.Attach(catalog.Host{Node: s.Node, Connect: s.router.ConnectCatalog, ReachesOthers: s.router.ReachesOthers,
			Isolated: s.router.Isolated, Keys: mirror.Keys, Compact: mirror.Compact})
	}
	fetcher := &fetch.Fetcher{Router: s.router, Counters: &s.counts.Fetch, NoChecksum: s.NoChecksum, Log: s.Log,
		IsKept: s.store.IsKept, Watch: s.router.NewWatch()}
	s.keeper = keep.New(keep.Config{Store: s.store, Fetcher: fetcher, Home: cmp.Or(s.Consumer, s.Producer), Origin: s.Origin, Mounts: s.mountPoints, Mark: s.KeepMark})
	s.store.Keeper = s.keeper
	s.store.Peers, origins.Fetcher, s.node = peers{fetcher}, fetcher, node.New(s.store, s.writers, fetcher, origins, s.Origin, s.StateDir)
	if s.Metrics != "" {
		s.exporter, err = s.counts.Serve(s.Metrics, s.gauges())
	}
	close(s.wired)
	return err
}

// recover takes up what the last run left, and then joins the group.
func (s *Service) recover(ctx context.Context) error {
	// Reading the catalog may change its format under the nodes of an older release.
	if err := s.router.CheckAgreement(ctx); err != nil {
		return err
	}
	s.writers.Recover(s.store.Recover(s.Producer, s.Consumer))
	if err := s.store.Resume(ctx); err != nil {
		return err
	}
	s.writers.Resume()
	if err := s.router.Announce(ctx); err != nil {
		return fmt.Errorf("cannot join the group: %w", err)
	}
	if err := s.router.CheckAgreement(ctx); err != nil {
		_ = s.router.Leave(ctx)
		return err
	}
	s.keeper.Start()
	close(s.joined)
	return nil
}

// StopAsked is closed when a program or a peer asks the service to stop.
func (s *Service) StopAsked() <-chan struct{} { return s.stopAsked }

// Close ends every wait with an error, sends what the catalog lacks, and
// leaves the group. Users' files and the ledger stay.
func (s *Service) Close() {
	s.sessions.RemoveSocket()
	s.sessions.StopAccepting()
	s.background.Cancel()
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	for _, sp := range s.store.Spaces() {
		sp.EndLeases()
		if err := sp.Flush(ctx, sp.Queued()); err != nil {
			s.Log.Warn().Err(err).Msg("the catalog lacks some entries until this service starts again")
		}
	}
	if err := s.router.Leave(ctx); err != nil {
		s.Log.Debug().Err(err).Msg("cannot leave the roster")
	}
	s.release()
}

// release ends the parts that were started, each after those that use it.
func (s *Service) release() {
	s.background.Cancel()
	s.background.Wait()
	if s.sessions != nil {
		s.sessions.Close()
	}
	if s.exporter != nil {
		s.exporter.Close()
	}
	if s.router != nil {
		s.router.Close()
	}
	if s.store != nil {
		s.server.Close()
		s.store.Close()
	}
}
