//go:build flux

package flux

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"dyad/catalog"
	"dyad/catalog/fluxkvs"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/test/harness"
)

var simulatedNodes = flag.Int("nodes", 1000, "the nodes that BenchmarkLeader simulates")

// simulated makes the calls to the catalog that a service makes, over TCP connections
// of its own. It counts the batches that it reads, and applies none.
type simulated struct {
	catalog.Catalog
	name string

	mu      sync.Mutex
	cursor  catalog.Cursor
	batches int
}

func simulate(b *testing.B, uri, name string) (*simulated, error) {
	c, err := fluxkvs.Open(uri, zerolog.Nop())
	if err != nil {
		return nil, err
	}
	transport, err := tcp.Backend().Open(dtl.Config{})
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	b.Cleanup(func() { c.Close(); transport.Close() })
	hosted := c.(catalog.Hosted)
	hosted.Attach(catalog.Host{Node: name, ReachesOthers: func(context.Context, string) bool { return false },
		Isolated: func(context.Context) bool { return false },
		Connect: func(ctx context.Context, node string) (catalog.Call, string, error) {
			secret, secretErr := c.Secret(ctx)
			card, cardErr := c.Member(ctx, node)
			link, err := peer.Direct(append(secret, card...), "tcp", transport)
			return link.CallCatalog, "tcp", errors.Join(secretErr, cardErr, err)
		}})
	s := &simulated{Catalog: c, name: name}
	for mode := ""; mode != "tcp" && err == nil; _, mode = hosted.Role() {
		err = errors.Join(s.catchUp(b.Context()), retry.Sleep(b.Context(), time.Millisecond))
	}
	return s, err
}

func (s *simulated) position() catalog.Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cursor
}

func (s *simulated) take(page catalog.Page, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && page.Epoch != s.cursor.Epoch {
		s.cursor = catalog.Cursor{Epoch: page.Epoch}
	}
	for _, batch := range page.Batches {
		if batch.End > s.cursor.Offset {
			s.cursor.Offset, s.batches = batch.End, s.batches+1
		}
	}
	return err
}

func (s *simulated) catchUp(ctx context.Context) error {
	for {
		page, err := s.Read(ctx, catalog.DefaultNamespace, s.position())
		if s.take(page, err) != nil || !page.More {
			return err
		}
	}
}

// entry returns a batch like that of a close.
func (s *simulated) entry(file int) []byte {
	now := time.Now().UnixNano()
	e := mirror.Entry{Name: fmt.Sprintf("run/%s/frame-%06d", s.name, file),
		Item: mirror.Item{Kind: mirror.File, Flags: mirror.Summed, Version: uint64(now), Size: 4096, Mtime: now, Sum: uint64(now), Mode: 0o644}}
	return e.Append(mirror.StartBatch(nil, s.name))
}

func (s *simulated) publish(ctx context.Context, files int, first time.Time, every time.Duration) error {
	for file := range files {
		time.Sleep(time.Until(first.Add(time.Duration(file) * every)))
		if err := s.take(s.Catalog.(catalog.AppendReader).AppendAndRead(ctx, catalog.DefaultNamespace, s.entry(file), s.position())); err != nil {
			return err
		}
	}
	return nil
}

// follow reads as a node without waiters does, until ctx ends.
func (s *simulated) follow(ctx context.Context) {
	for ctx.Err() == nil {
		page, err := s.Await(ctx, catalog.DefaultNamespace, s.position())
		if s.take(page, err) != nil || !page.More {
			_ = retry.Sleep(ctx, mirror.IdlePause)
		}
	}
}

// processorTime returns that of all threads of a process, in microseconds.
func processorTime(b *testing.B, pid int) (microseconds float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		microseconds += procNumber(b, thread+"/schedstat", "") / 1000
	}
	return microseconds
}

// BenchmarkLeader has simulated nodes publish at a steady rate between them, and follow
// the log. It reports the work of the real service that leads, and of its broker.
func BenchmarkLeader(b *testing.B) {
	const seconds = 10
	for _, rate := range []int{1000, 2000, 4000, 8000} {
		b.Run(fmt.Sprint(rate), func(b *testing.B) {
			g := harness.Start(b, harness.Options{Catalog: harness.Flux, Nodes: 1, Mode: "tcp", TempDir: "/dev/shm"})
			leader := g.Nodes[0]
			leader.Produce("first", 1, 0)
			uri := "local://" + strings.TrimSuffix(leader.StateDir, ".dyad")
			nodes := make([]*simulated, *simulatedNodes)
			for i := range nodes {
				var err error
				if nodes[i], err = simulate(b, uri, fmt.Sprint("n", i)); err != nil {
					b.Fatal(err)
				}
			}
			following, stop := context.WithCancel(b.Context())
			var followers sync.WaitGroup
			defer followers.Wait()
			defer stop()
			var publishers errgroup.Group
			service, broker, each, before := leader.PID(), brokerPID(leader), rate*seconds/len(nodes), nodes[0].batches
			sent := func() float64 { return procNumber(b, fmt.Sprintf("/proc/%d/io", service), "wchar:") }
			serviceBefore, brokerBefore, sentBefore, began := processorTime(b, service), processorTime(b, broker), sent(), time.Now()
			gap := time.Second / time.Duration(rate)
			for i, s := range nodes {
				followers.Go(func() { s.follow(following) })
				publishers.Go(func() error {
					return s.publish(b.Context(), each, began.Add(time.Duration(i)*gap), time.Duration(len(nodes))*gap)
				})
			}
			if err := publishers.Wait(); err != nil {
				b.Fatal(err)
			}
			files := each * len(nodes)
			b.ReportMetric(float64(files)/time.Since(began).Seconds(), "files/s")
			b.ReportMetric((processorTime(b, service)-serviceBefore)/float64(files), "leader-µs/file")
			b.ReportMetric((processorTime(b, broker)-brokerBefore)/float64(files), "broker-µs/file")
			b.ReportMetric((sent()-sentBefore)/float64(files), "sent-bytes/file")
			for _, s := range nodes {
				if err := s.catchUp(b.Context()); err != nil || s.batches < before+files {
					b.Fatalf("node %s has read %d batches of %d: %v", s.name, s.batches-before, files, err)
				}
			}
		})
	}
}
