// Package node has the rules of docs/files.md: what a program's call on a path
// waits for, fetches, publishes and returns. A front door makes a [Caller] for
// each connection of a program, and calls its methods one at a time, each with a
// context from package request.
//
// The package changes nothing itself. It reads the mirror, has package fetch get
// bytes and package store keep them, and passes writers on to package writers.
package node

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/client/fetch"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/settings"
	"dyad/internal/trace"
	"dyad/service/internal/origin"
	"dyad/service/internal/store"
	"dyad/service/internal/why"
	"dyad/service/internal/writers"
)

// Node holds what all programs of a node share.
type Node struct {
	Explainer *why.Explainer

	store   *store.Store
	writers *writers.Writers
	fetcher *fetch.Fetcher
	origins *origin.Origins
	// origin is for programs that name none.
	origin string

	// prefetchQueue bounds the memory of the prefetches that are not done, and
	// prefetchers how many run at once.
	prefetchQueue, prefetchers *semaphore.Weighted
	// waits holds each *wait of a program, and askedAfter each task that
	// checkProducers is asking after.
	waits, askedAfter sync.Map
	ahead             *readAhead
	streams           *streams
}

// New returns a Node.
func New(s *store.Store, w *writers.Writers, f *fetch.Fetcher, origins *origin.Origins, defaultOrigin, stateDir string) *Node {
	n := &Node{store: s, writers: w, fetcher: f, origins: origins, origin: defaultOrigin, ahead: newReadAhead(s.Metrics), streams: newStreams(stateDir),
		prefetchQueue: semaphore.NewWeighted(maxPrefetchBytes), prefetchers: semaphore.NewWeighted(prefetchWorkers)}
	n.Explainer = &why.Explainer{Store: s, Writers: w, Router: f.Router, Waiting: n.Waiting}
	return n
}

// Conn is how a call that waits keeps in touch with its program.
type Conn interface {
	// Waiting tells the program that a signal may end the call from now on.
	Waiting() error
	// Notice has the program print a line.
	Notice(line string) error
	// Watch returns a channel that receives when the program may have given up
	// on the call, which GaveUp then tells for sure.
	Watch() <-chan struct{}
	GaveUp() bool
}

// program is a process and its settings. It does not change.
type program struct {
	settings.Program
	node *Node
	pid  int
	// process is how the trace names it.
	process trace.Process
	// door is the process of the mount that makes its calls for it, or zero.
	door int
	// space is nil for a program without directories.
	space              *store.Space
	producer, consumer *store.Dir
	// storageUnchecked says that the service could not tell whether the program
	// sees the same storage.
	storageUnchecked bool
}

// Caller is one connection of a program, or a worker that acts for it.
type Caller struct {
	*program
	// TakesInode says that the door can tell the program a Placeholder's Inode.
	TakesInode bool
	// ReportsDirs says that the program tells of the directories that it makes and removes.
	ReportsDirs bool
	// Stamp and Opening are those of writers.Program, for the present call.
	Stamp   uint64
	Opening []uint64
	// Follows says that the present call would follow a link at the end of its path.
	Follows bool
	// Opened is the version that the last Open found, if any.
	Opened uint64
	// wentToOrigin says that the present call has had its file read from the origin.
	wentToOrigin bool
	// toldOfPosix says that it has had the line about removals that stay local.
	toldOfPosix bool

	// conn is nil for a worker.
	conn Conn
	// gone reports, from any goroutine, whether the program no longer wants the present call's work.
	gone   func() bool
	closed atomic.Bool
	fetch  fetch.Consumer
	pinned store.Pin
	series series
	// batches counts its calls of fetchAhead that are running.
	batches atomic.Int32
	parked  *wait
}

// Admit checks a program's settings, and returns its Caller, which must be closed.
// door is the process of a mount that acts for the program, or zero.
func (n *Node) Admit(ctx context.Context, pid, door int, chosen settings.Program, conn Conn) (*Caller, error) {
	if err := n.fetcher.Router.Admit(ctx, chosen.Modes); err != nil && ctx.Err() != nil {
		return nil, failure.Interrupted(ctx, "mode "+chosen.Modes.String()+" is taking long to start")
	} else if err != nil {
		return nil, failure.New(unix.EINVAL, "%w", err)
	}
	p := &program{Program: chosen, node: n, pid: pid, door: door, process: n.store.Trace.Process(pid)}
	p.Origin = cmp.Or(p.Origin, n.origin)
	if settings.Overlap(p.Producer, p.Origin) || settings.Overlap(p.Consumer, p.Origin) {
		return nil, failure.New(unix.EINVAL, "the origin %s overlaps a managed directory: it must lie apart, since it is never written", p.Origin)
	}
	if p.Producer != "" || p.Consumer != "" {
		if err := p.openDirs(); err != nil {
			return nil, err
		}
	}
	c := p.worker()
	c.conn, c.gone, c.fetch.OnStall = conn, conn.GaveUp, func() { _ = conn.Waiting() }
	return c, nil
}

func (p *program) openDirs() (err error) {
	if err := p.checkStorage(); err != nil {
		return err
	}
	if p.space, err = p.node.store.Use(cmp.Or(p.Namespace, catalog.DefaultNamespace)); err != nil {
		return err
	}
	if p.Producer != "" {
		p.producer = p.space.Use(p.Producer)
	}
	if p.Consumer != "" {
		p.consumer = p.space.Use(p.Consumer)
	}
	return nil
}

// worker returns a Caller for work that is not tied to the program's connection.
func (p *program) worker() *Caller {
	c := &Caller{program: p, gone: never, fetch: fetch.Consumer{Fetcher: p.node.fetcher, Modes: p.Modes, HasOrigin: p.Origin != ""}}
	if p.space != nil {
		c.fetch.Namespace, c.fetch.Catalog = p.space.Namespace, p.space
	}
	return c
}

// helper returns a Caller for a part of the present call, in another goroutine.
func (c *Caller) helper() *Caller {
	worker := c.worker()
	worker.gone = c.gone
	return worker
}

// inBackground runs work that may outlast the program, and reports whether it will.
func (p *program) inBackground(work func(worker *Caller)) bool {
	p.eachUsed(retainer.Retain)
	started := p.node.store.Background.Go(func() {
		defer p.eachUsed(retainer.Release)
		work(p.worker())
	})
	if !started {
		p.eachUsed(retainer.Release)
	}
	return started
}

type retainer interface {
	Retain()
	Release()
}

func (p *program) eachUsed(do func(retainer)) {
	for _, d := range [...]*store.Dir{p.producer, p.consumer} {
		if d != nil {
			do(d)
		}
	}
	if p.space != nil {
		do(p.space)
	}
}

// Unpin lets the file of the last Open, Fetch or Read be evicted again.
func (c *Caller) Unpin() { c.pinned.Clear() }

// Close ends the connection's wait, if any. The process remains a writer of its files.
func (c *Caller) Close() {
	c.closed.Store(true)
	c.EndWait()
	c.Unpin()
	c.eachUsed(retainer.Release)
}

func (c *Caller) reader() store.Reader {
	return store.Reader{PID: c.pid, Task: c.Task, SharesStorage: c.sharesStorage(), Notifier: c.conn}
}

// notice has the program print a line.
func (c *Caller) notice(line string) {
	if c.conn != nil && line != "" {
		_ = c.conn.Notice(line)
	}
}

// posix reports whether the program has the rules of --posix, as it does in any mount.
func (p *program) posix() bool { return p.node.store.Posix || p.door != 0 }

func (c *Caller) writer() writers.Program {
	return writers.Program{PID: c.pid, Door: c.door, Traced: c.process, Task: c.Task, PublishAtExit: c.PublishAtExit, Fsync: c.Fsync, Stamp: c.Stamp, Opening: c.Opening}
}

// room is the smaller of the capacities that apply to the program's copies.
func (p *program) room() int64 {
	return min(cmp.Or(p.Capacity, math.MaxInt64), cmp.Or(p.node.store.Capacity, math.MaxInt64))
}

// Waiting lists what programs wait for.
func (n *Node) Waiting() (all []local.Pending) {
	for key := range n.waits.Range {
		if pending := key.(*wait).pending.Load(); pending != nil {
			all = append(all, *pending)
		}
	}
	return all
}
