// Package store is the only part of a service that writes the ledger, changes
// managed files, or adds entries to the catalog. It keeps the three in step.
//
// A [Space] is one namespace, with its mirror of the catalog. A [Dir] is one
// managed directory in a Space, with its table in the ledger. A [File] is one
// name in a Dir, and must be [Locked] to be changed.
//
// Locks are taken in this order:
//
//  1. Early.mu, then cache.evicting
//  2. the locks of names; of two, first the one whose path sorts first. A rename
//     takes those of two whole trees at once.
//  3. Dir.making
//  4. Store.mu, then Space.mu, events.mu or logLeases.mu
//  5. Partial.content
//  6. any one other mutex, here or in the ledger or the mirror
//
// None is held across a call to the catalog or a peer, nor while more than
// [QuickSum] bytes are summed.
package store

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/client/fetch"
	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/trace"
	"dyad/service/internal/background"
	"dyad/service/internal/metrics"
	"dyad/service/internal/recent"
)

const (
	// maxSpaces bounds the namespaces that are in use, or have files on this node.
	maxSpaces = 4096
	// sweepEvery is how often unused, empty namespaces and directories are closed.
	sweepEvery = 30 * time.Second
)

// Config holds what a Store needs.
type Config struct {
	Node string
	// LedgerPath is the file in which the Store remembers its files.
	LedgerPath string
	Catalog    catalog.Catalog
	// Capacity bounds the bytes of copies; zero means the disk's.
	Capacity   int64
	NoChecksum bool
	// Posix makes the group's directories behave as one file system.
	Posix      bool
	Background *background.Group
	Metrics    *metrics.Metrics
	// Trace is nil without --trace.
	Trace *trace.Recorder
	Log   zerolog.Logger
}

// Peers is what a Store asks of other nodes.
type Peers interface {
	// CatchUp returns once a node has read the catalog, and if asked to, ended its leases.
	// down says that its service is not running.
	CatchUp(ctx context.Context, node, namespace string, endLeases bool) (down bool, err error)
	// Fetch prepares to get a version, even while its owner appends to the file.
	Fetch(sp *Space, e mirror.Entry, progress *request.Progress) *fetch.File
}

// Store is what a node has of the group's files.
type Store struct {
	Config
	// Peers, Keeper and Abandon are set before Recover.
	Peers  Peers
	Keeper Keeper
	// Abandon leaves a file unfinished, for a reason that follows "since".
	Abandon func(l Locked, reason string)

	ledger    *ledger.Ledger
	copyLists copyLists
	// downSince holds when each node was first found not to be running.
	downSince    sync.Map
	versions     versions
	startedAt    time.Time
	cache        cache
	placeholders placeholders
	partials     partials
	marks        marks
	lists        lists
	rules        rules
	// resumed is set once Resume has returned.
	resumed atomic.Bool
	// nowhere is the Dir of the files from Elsewhere. It has no record.
	nowhere *Dir
	// usedByPath holds the files that UseByPath was last called for.
	usedByPath *recent.Cache[File, bool]
	// granted are this node's leases to others, and held theirs to it.
	granted, held leases
	maxSpaces     int

	mu     sync.RWMutex
	spaces map[string]*Space
}

// Open reads the ledger. Recover and Resume then take up what it says.
func Open(config Config) (*Store, error) {
	l, skipped, err := ledger.Open(config.LedgerPath)
	if err != nil {
		return nil, err
	}
	if skipped > 0 {
		config.Log.Warn().Int64("bytes", skipped).Msg("skipped a torn or damaged part of the ledger")
	}
	s := &Store{Config: config, ledger: l, startedAt: time.Now(), spaces: map[string]*Space{}, maxSpaces: maxSpaces}
	s.cache.init(s)
	s.lists.init()
	s.usedByPath = recent.New[File](maxUsedByPath, recent.One[bool])
	s.nowhere = &Dir{store: s, table: l.Table("", "")}
	s.continueCounters()
	s.loadRules()
	return s, nil
}

// Close releases the Store, once nothing uses it. Files and the ledger stay.
func (s *Store) Close() {
	for _, sp := range s.Spaces() {
		sp.Close()
	}
	s.placeholders.close()
	s.partials.discard(s.partials.all()...)
	s.marks.close()
	s.copyLists.close()
	s.ledger.Close()
}

// CachedBytes is the size of all copies, whole and partial, but for replicas.
func (s *Store) CachedBytes() int64 { return s.ledger.CachedBytes() + s.partials.bytes.Load() }

// Spaces returns the namespaces that are open.
func (s *Store) Spaces() []*Space {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.spaces))
}

// Dirs returns the directories of every namespace.
func (s *Store) Dirs() (dirs []*Dir) {
	for _, sp := range s.Spaces() {
		dirs = append(dirs, sp.allDirs()...)
	}
	return dirs
}

// Find returns a namespace if it is open, or nil.
func (s *Store) Find(namespace string) *Space {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.spaces[namespace]
}

// Use returns a namespace, and keeps it open and followed until its Release.
func (s *Store) Use(namespace string) (*Space, error) {
	sp := s.open(namespace, s.maxSpaces)
	if sp == nil {
		s.Sweep(0)
		sp = s.open(namespace, s.maxSpaces)
	}
	if sp == nil {
		return nil, failure.New(unix.ENOSPC, "this node has files or programs in %d namespaces, which is its limit: "+
			"use one of those, or remove the files of others under `dyad run`", s.maxSpaces)
	}
	sp.follow()
	return sp, nil
}

// open returns nil if it would make the namespaces more than limit.
func (s *Store) open(namespace string, limit int) *Space {
	s.mu.Lock()
	defer s.mu.Unlock()
	sp := s.spaces[namespace]
	if sp == nil && len(s.spaces) >= limit {
		return nil
	} else if sp == nil {
		sp = newSpace(s, namespace)
		s.spaces[namespace] = sp
	}
	sp.Retain()
	return sp
}

func (s *Store) sweepNowAndThen() {
	for ticks := time.Tick(sweepEvery); ; {
		select {
		case <-ticks:
			s.Sweep(sweepEvery)
		case <-s.Background.Context().Done():
			return
		}
	}
}

// Sweep closes the directories and namespaces that have no files, and that
// nothing has used for a while.
func (s *Store) Sweep(unused time.Duration) {
	for _, sp := range s.Spaces() {
		s.mu.Lock()
		idle := s.spaces[sp.Namespace] == sp && sp.sweep(unused)
		if idle {
			delete(s.spaces, sp.Namespace)
			sp.forgetLineage()
		}
		s.mu.Unlock()
		if idle {
			sp.Close()
		}
	}
}
