// Package service is a node's service. It answers the programs of its node
// over a Unix socket, publishes what they write, fetches what they open, and
// serves bytes to other nodes. docs/architecture.md follows a file through it.
//
// A space is one namespace, with its mirror of the catalog. A store is one
// managed directory in a space, with its table in the ledger. A draft is a
// file that is being written, and a flight one that is being fetched.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/internal/ledger"
	"dyad/internal/peer"
	"dyad/internal/settings"
	"dyad/internal/socket"
)

const (
	// stallTime is how long a transport waits for a peer that makes no progress.
	stallTime = 5 * time.Second
	// giveUpTime is how long a request goes on trying without progress. With
	// a last stall, its error comes within 30 s.
	giveUpTime = 20 * time.Second
	// maxSpaces bounds the namespaces that one run of a service follows.
	maxSpaces = 4096
)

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
	// Metrics is the address at which to serve Prometheus metrics, if any.
	Metrics string
	Log     zerolog.Logger
}

// Service is a running service.
type Service struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	started uint64
	clock   atomic.Uint64

	ledger   *ledger.Ledger
	router   *peer.Router
	listener *net.UnixListener
	poller   *socket.Poller
	metrics  *metrics
	cache    cache
	ghosts   ghosts
	marks    marks
	swarms   swarms
	peers    peerStates
	// granted are this node's leases to others, and leased theirs to it.
	granted, leased leases
	// background bounds the fetches that no program waits for.
	background chan struct{}
	// turns bounds the parked requests that are taken up at once.
	turns chan struct{}

	stopAsked chan struct{}
	askStop   func()

	mu        sync.RWMutex
	closed    bool
	spaces    map[string]*space
	sessions  map[*session]struct{}
	processes map[int]*process
	tasks     map[uint64]*task
}

// Start returns once the service answers programs and peers, and the catalog
// has all that the ledger says was published here.
func Start(ctx context.Context, config Config) (*Service, error) {
	s := &Service{Config: config, spaces: map[string]*space{}, sessions: map[*session]struct{}{},
		processes: map[int]*process{}, tasks: map[uint64]*task{},
		stopAsked: make(chan struct{}), background: make(chan struct{}, backgroundFetches), turns: make(chan struct{}, maxTurns)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.askStop = sync.OnceFunc(func() { close(s.stopAsked) })
	s.started = s.nextVersion(0)
	s.metrics = newMetrics(s)
	s.cache.init(s)
	if err := s.start(ctx); err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

func (s *Service) start(ctx context.Context) (err error) {
	var skipped int64
	if s.ledger, skipped, err = ledger.Open(s.StateDir + "/ledger"); err != nil {
		return err
	}
	if skipped > 0 {
		s.Log.Warn().Int64("bytes", skipped).Msg("skipped a torn or damaged part of the ledger")
	}
	transport := s.Transport
	transport.Handler, transport.Log = s.servePeer, s.Log
	transport.Timeout = cmp.Or(transport.Timeout, stallTime)
	s.router, err = peer.NewRouter(ctx, peer.Config{Node: s.Node, Roster: s.Catalog, Backends: s.Backends,
		ControlMode: s.ControlMode, Modes: s.Modes, Rails: s.Rails, FastInterface: s.FastInterface, Transport: transport})
	if err != nil {
		return err
	}
	if err := s.metrics.serve(); err != nil {
		return err
	}
	if err := s.recover(ctx); err != nil {
		return err
	}
	if err := s.router.Announce(ctx); err != nil {
		return fmt.Errorf("cannot join the group: %w", err)
	}
	return s.listen()
}

// StopAsked is closed when a program or a peer asks the service to stop.
func (s *Service) StopAsked() <-chan struct{} { return s.stopAsked }

// Close ends every wait with an error, sends what the catalog lacks, and
// leaves the group. Users' files and the ledger stay.
func (s *Service) Close() {
	os.Remove(s.socketPath())
	s.listener.Close()
	s.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for _, sp := range s.allSpaces() {
		if err := sp.Flush(ctx, sp.Queued()); err != nil {
			s.Log.Warn().Err(err).Msg("the catalog lacks some entries until this service starts again")
		}
	}
	if err := s.Catalog.Announce(ctx, s.Node, nil); err != nil {
		s.Log.Debug().Err(err).Msg("cannot leave the roster")
	}
	s.release()
}

func (s *Service) release() {
	s.cancel()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.metrics.close()
	for _, sp := range s.allSpaces() {
		sp.Close()
	}
	s.running.Wait()
	if s.poller != nil {
		s.poller.Close()
	}
	if s.router != nil {
		s.router.Close()
	}
	s.ghosts.close()
	s.marks.close()
	if s.ledger != nil {
		s.ledger.Close()
	}
}

// spawn runs work in the background, unless the service is closing.
func (s *Service) spawn(work func()) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.closed {
		s.running.Go(work)
	}
}

// later runs work after a delay, unless the service closes first.
func (s *Service) later(delay time.Duration, work func()) *time.Timer {
	return time.AfterFunc(delay, func() { s.spawn(work) })
}

// sleep reports whether the service is still running afterwards.
func (s *Service) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

// nextVersion returns the time, raised above after and every earlier result.
func (s *Service) nextVersion(after uint64) uint64 {
	for {
		last := s.clock.Load()
		if next := max(uint64(time.Now().UnixNano()), last+1, after+1); s.clock.CompareAndSwap(last, next) {
			return next
		}
	}
}

func (s *Service) allSpaces() []*space {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.spaces))
}

func (s *Service) allStores() (stores []*store) {
	for _, sp := range s.allSpaces() {
		stores = append(stores, sp.allStores()...)
	}
	return stores
}

func (s *Service) findSpace(namespace string) *space {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.spaces[namespace]
}

// openSpace returns a namespace, which is not followed until its follow is called.
func (s *Service) openSpace(namespace string) (*space, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sp := s.spaces[namespace]
	switch {
	case s.closed:
		return nil, errStopped
	case sp == nil && len(s.spaces) >= maxSpaces:
		return nil, errors.New("the service follows as many namespaces as it can: restart it")
	case sp == nil:
		sp = newSpace(s, namespace)
		s.spaces[namespace] = sp
	}
	return sp, nil
}
