package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"dyad/client"
	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/test/harness"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got %v, want %v", err, target)
	}
}

func startPair(t *testing.T, options ...client.Option) (g *harness.Group, producer, consumer *client.Client) {
	g = harness.Start(t, harness.Options{Split: true, Mode: "tcp"})
	return g, g.Nodes[0].Dial(), g.Nodes[1].Dial(options...)
}

func publish(t *testing.T, c *client.Client, name string, data []byte) {
	t.Helper()
	path := filepath.Join(c.Producer(), name)
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, data, 0o640))
	check(t, c.Publish(t.Context(), name))
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func awaitWaiter(t *testing.T, n *harness.Node) {
	harness.Eventually(t, "the call waits", func() bool { return n.Status().Fields["waiters"] == 1.0 })
}

func TestFetchWaits(t *testing.T) {
	g, producer, consumer := startPair(t)
	fetched := make(chan error)
	go func() {
		_, err := consumer.Fetch(t.Context(), "d/f")
		fetched <- err
	}()
	awaitWaiter(t, g.Nodes[1])
	_, err := consumer.Stat(t.Context(), "d/f")
	want(t, err, fs.ErrNotExist)
	publish(t, producer, "d/f", []byte("hello"))
	check(t, <-fetched)
	if data, _ := os.ReadFile(consumer.Consumer() + "/d/f"); string(data) != "hello" {
		t.Errorf("fetched %q", data)
	}
	info, err := consumer.Stat(t.Context(), consumer.Consumer()+"/d/f")
	if err != nil || info.Owner() != "n0" || info.Version() == 0 || info.Mode() != 0o640 || info.Name() != "f" {
		t.Errorf("stat gave %+v, %v", info, err)
	}
}

func TestWaitsEnd(t *testing.T) {
	g, producer, consumer := startPair(t)
	waitUntil := func(ctx context.Context, name string, end func()) error {
		ended := make(chan error)
		go func() {
			_, err := consumer.Open(ctx, name)
			ended <- err
		}()
		awaitWaiter(t, g.Nodes[1])
		end()
		defer harness.Eventually(t, "nothing waits", func() bool { return g.Nodes[1].Status().Fields["waiters"] == 0.0 })
		return <-ended
	}
	ctx, cancel := context.WithCancel(t.Context())
	want(t, waitUntil(ctx, "never", cancel), context.Canceled)
	publish(t, producer, "d/f", nil)
	want(t, waitUntil(t.Context(), "d/never", func() { check(t, producer.Seal(t.Context(), "d")) }), fs.ErrNotExist)
	want(t, waitUntil(t.Context(), "never", func() { check(t, consumer.Close()) }), fs.ErrClosed)
	_, err := consumer.Status(t.Context())
	want(t, err, fs.ErrClosed)
}

func TestPrefetch(t *testing.T) {
	_, producer, consumer := startPair(t)
	publish(t, producer, "f", []byte("hello"))
	check(t, consumer.Prefetch(t.Context(), "absent", "f"))
	harness.Eventually(t, "the file has arrived", func() bool {
		data, _ := os.ReadFile(consumer.Consumer() + "/f")
		return string(data) == "hello"
	})
}

func eachWayToRead(t *testing.T, test func(t *testing.T, direct bool, options ...client.Option)) {
	t.Run("through the service", func(t *testing.T) { test(t, false) })
	t.Run("direct", func(t *testing.T) {
		test(t, true, client.WithTransport(tcp.Backend(), dtl.Config{}), client.WithNotices(func(line string) { t.Error(line) }))
	})
}

func TestReadAt(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, direct bool, options ...client.Option) {
		g, producer, consumer := startPair(t, options...)
		data := randomBytes(3<<20 + 17)
		publish(t, producer, "d/f", data)
		file, err := consumer.Open(t.Context(), "d/f")
		check(t, err)

		var readers sync.WaitGroup
		var counts [8]int64
		for reader := range counts {
			readers.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(reader)))
				for range 12 {
					offset, p := random.IntN(len(data)+999), make([]byte, 1+random.IntN(1<<random.IntN(22)))
					expected := data[min(offset, len(data)):min(offset+len(p), len(data))]
					n, err := file.ReadAt(p, int64(offset))
					if !bytes.Equal(p[:n], expected) || errors.Is(err, io.EOF) != (n < len(p)) {
						t.Errorf("%d bytes at %d: got %d, %v", len(p), offset, n, err)
					}
					counts[reader] += int64(n)
				}
			})
		}
		readers.Wait()
		var total int64
		for _, count := range counts {
			total += count
		}
		harness.Eventually(t, "the owner has counted just those bytes", func() bool { return g.Nodes[0].Status().BytesServed == total })
		if hopped := g.Nodes[1].Status().BytesFetched; direct && hopped != 0 || !direct && hopped != total {
			t.Errorf("%d of %d bytes went through the reader's service", hopped, total)
		}
		_, err = file.ReadAt(data[:1], -1)
		want(t, err, syscall.EINVAL)
		check(t, file.Close())
		_, err = file.ReadAt(data[:1], 0)
		want(t, err, fs.ErrClosed)
	})
}

func TestFileKeepsToItsVersion(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, _ bool, options ...client.Option) {
		g, producer, consumer := startPair(t, options...)
		data := randomBytes(300)
		publish(t, producer, "f", data)
		file, err := consumer.Open(t.Context(), "f")
		check(t, err)
		check(t, iotest.TestReader(file, data))

		g.Nodes[0].Restart()
		p := make([]byte, 10)
		if _, err := file.ReadAt(p, 7); err != nil || !bytes.Equal(p, data[7:17]) {
			t.Errorf("after the owner restarted: %x, %v", p, err)
		}
		publish(t, producer, "f", make([]byte, 300))
		_, err = file.ReadAt(p, 7)
		want(t, err, syscall.ESTALE)
	})
}

// A large range is summed first and sent from the file afterwards.
func TestRangesRaceAWriter(t *testing.T) {
	eachWayToRead(t, func(t *testing.T, _ bool, options ...client.Option) {
		const size = 200 << 10
		_, producer, consumer := startPair(t, options...)
		publish(t, producer, "f", make([]byte, size))
		writer, err := os.OpenFile(filepath.Join(producer.Producer(), "f"), os.O_WRONLY, 0)
		check(t, err)
		defer writer.Close()

		for round := range byte(100) {
			file, err := consumer.Open(t.Context(), "f")
			check(t, err)
			reading, ended := make(chan struct{}), make(chan error)
			go func() {
				p, started := make([]byte, size-1), sync.OnceFunc(func() { close(reading) })
				for {
					_, err := file.ReadAt(p, 1)
					if started(); err == nil && bytes.Count(p, []byte{round}) != len(p) {
						err = errors.New("bytes of another version")
					}
					if err != nil {
						ended <- err
						return
					}
				}
			}()
			<-reading
			_, err = writer.WriteAt(bytes.Repeat([]byte{round + 1}, size), 0)
			check(t, err)
			check(t, producer.Publish(t.Context(), "f"))
			want(t, <-ended, syscall.ESTALE)
		}
	})
}

func TestAnOwnerWithoutTheModeIsReadThroughTheService(t *testing.T) {
	var notices []string
	other := tcp.Backend()
	other.Name = "ucx"
	_, producer, consumer := startPair(t, client.WithTransport(other, dtl.Config{}),
		client.WithNotices(func(line string) { notices = append(notices, line) }))
	publish(t, producer, "f", []byte("hello"))
	file, err := consumer.Open(t.Context(), "f")
	check(t, err)
	check(t, iotest.TestReader(file, []byte("hello")))
	if len(notices) != 1 || !strings.Contains(notices[0], "runs tcp, not ucx") {
		t.Errorf("the notices are %q", notices)
	}
}

func TestFS(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		origin := t.TempDir()
		check(t, os.CopyFS(origin, fstest.MapFS{"d/old": {Data: []byte("old")}, "o/p": {Data: []byte("p")}}))
		g := harness.Start(t, harness.Options{Catalog: catalog, Split: true, Flags: []string{"--origin", origin}})
		producer, consumer := g.Nodes[0].Dial(), g.Nodes[1].Dial()
		publish(t, producer, "a b", randomBytes(500))
		publish(t, producer, "d/e/empty", nil)
		publish(t, producer, "d/fetched", []byte("here"))
		check(t, os.Symlink("../a b", producer.Producer()+"/d/link"))
		check(t, producer.Publish(t.Context(), "d/link"))
		check(t, os.WriteFile(consumer.Consumer()+"/mine", []byte("local"), 0o600))
		_, err := consumer.Fetch(t.Context(), "d/fetched")
		check(t, err)

		system := consumer.FS(t.Context())
		if data, err := fs.ReadFile(system, "d/link"); !bytes.Equal(data, randomBytes(500)) {
			t.Errorf("through the link: %d bytes, %v", len(data), err)
		}
		check(t, fstest.TestFS(system, "a b", "d/e/empty", "d/fetched", "d/link", "d/old", "o/p", "mine"))
		_, err = system.Open("absent")
		want(t, err, fs.ErrNotExist)
	})
}

func TestBadInput(t *testing.T) {
	g := harness.New(t, harness.Options{Nodes: 1, Split: true})
	n, ctx := g.Nodes[0], t.Context()
	_, err := client.Dial(ctx, client.WithEnviron(n.Environ()))
	want(t, err, client.ErrNoService)
	n.Start()
	if _, err = client.Dial(ctx, client.WithEnviron(append(n.Environ(), "DYAD_TIMEOUT=soon"))); err == nil || !strings.Contains(err.Error(), "DYAD_TIMEOUT") {
		t.Errorf("a bad setting gave %v", err)
	}
	c := n.Dial()
	check(t, os.Symlink("loop", n.Consumer+"/loop"))
	check(t, os.Symlink("/etc/passwd", n.Consumer+"/outward"))
	for name, target := range map[string]error{
		"/etc/passwd": client.ErrUnmanaged, "../f": client.ErrUnmanaged, "outward": client.ErrUnmanaged,
		"": fs.ErrNotExist, "a\x00b": syscall.EINVAL, "loop": syscall.ELOOP, ".": syscall.EISDIR,
		strings.Repeat("x", 300): syscall.ENAMETOOLONG,
	} {
		_, err := c.Open(ctx, name)
		want(t, err, target)
	}
	want(t, c.Publish(ctx, n.Consumer+"/f"), client.ErrUnmanaged)
	want(t, c.Publish(ctx, "absent"), fs.ErrNotExist)
	_, err = c.List(ctx, "absent")
	want(t, err, fs.ErrNotExist)
}

func TestDialStartsAServiceInsideFlux(t *testing.T) {
	n := harness.New(t, harness.Options{Catalog: harness.Flux, Nodes: 1}).Nodes[0]
	t.Setenv("PATH", harness.Path(t, "bin")+":"+os.Getenv("PATH"))
	n.Env = []string{"DYAD_PATH_PRODUCER=" + n.Producer}
	publish(t, n.Dial(), "f", []byte("hello"))
}
