//go:build flux

package flux

import (
	"context"
	"errors"
	"flag"
	"fmt"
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
	"dyad/internal/journal"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/retry"
	"dyad/test/harness"
)

var simulatedNodes = flag.Int("nodes", 1000, "the nodes that BenchmarkLeader simulates")

// simulated makes the calls to the catalog that a service makes, over TCP connections
// of its own. It reads every batch, and applies none.
type simulated struct {
	catalog.Catalog
	name string

	mu     sync.Mutex
	cursor catalog.Cursor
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
		err = errors.Join(s.take(s.Read(b.Context(), catalog.DefaultNamespace, s.position())), retry.Sleep(b.Context(), time.Millisecond))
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
		s.cursor.Offset = max(s.cursor.Offset, batch.End)
	}
	return err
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

// await reads as a node does whose program waits for each file of another, until ctx ends.
func (s *simulated) await(ctx context.Context, producer *simulated) {
	var keys []uint64
	mirror.Keys(producer.entry(0), func(key uint64) { keys = append(keys, key) })
	for ctx.Err() == nil {
		// The second key is that of all in the file's directory.
		_ = s.take(s.Catalog.(catalog.Selective).AwaitKeys(ctx, catalog.DefaultNamespace, s.position(), keys[1:2]))
	}
}

// BenchmarkLeader has simulated nodes publish at a steady rate between them, and follow
// the log. It reports the work of the real service that leads, and of its broker.
func BenchmarkLeader(b *testing.B) {
	for _, waiting := range []bool{false, true} {
		for _, rate := range []int{1000, 2000, 3000, 4000} {
			b.Run(fmt.Sprintf("waiting=%v/%d", waiting, rate), func(b *testing.B) { loadLeader(b, rate, waiting) })
		}
	}
}

func loadLeader(b *testing.B, rate int, waiting bool) {
	const seconds = 10
	leader := harness.Start(b, harness.Options{Catalog: harness.Flux, Nodes: 1, Mode: "tcp", TempDir: "/dev/shm"}).Nodes[0]
	leader.Produce("first", 1, 0)
	nodes := make([]*simulated, *simulatedNodes)
	for i := range nodes {
		var err error
		if nodes[i], err = simulate(b, "local://"+strings.TrimSuffix(leader.StateDir, ".dyad"), fmt.Sprint("n", i)); err != nil {
			b.Fatal(err)
		}
	}
	following, stop := context.WithCancel(b.Context())
	var followers sync.WaitGroup
	defer followers.Wait()
	defer stop()
	var publishers errgroup.Group
	service, broker, each, gap := leader.PID(), brokerPID(leader), rate*seconds/len(nodes), time.Second/time.Duration(rate)
	serviceBefore, brokerBefore, began := processorTime(b, service, ""), processorTime(b, broker, ""), time.Now()
	for i, s := range nodes {
		if waiting {
			followers.Go(func() { s.await(following, nodes[(i+1)%len(nodes)]) })
		} else {
			followers.Go(func() { s.follow(following) })
		}
		publishers.Go(func() error {
			return s.publish(b.Context(), each, began.Add(time.Duration(i)*gap), time.Duration(len(nodes))*gap)
		})
	}
	if err := publishers.Wait(); err != nil {
		b.Fatal(err)
	}
	files := each * len(nodes)
	b.ReportMetric(float64(files)/time.Since(began).Seconds(), "files/s")
	b.ReportMetric((processorTime(b, service, "")-serviceBefore)/float64(files), "leader-µs/file")
	b.ReportMetric((processorTime(b, broker, "")-brokerBefore)/float64(files), "broker-µs/file")
	b.ReportMetric(float64(len(nodes[0].entry(0))+journal.HeaderSize), "bytes/entry")
	stop()
	if listed := strings.Count(leader.Preloaded("find", leader.Consumer+"/run").OK(), "frame-"); listed != files || !leader.Status().Leads {
		b.Fatalf("%d files of %d are listed, or another node has taken over", listed, files)
	}
}
