package service

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/local"
)

var (
	growthSeeds  = flag.Int("growth.seeds", 4, "seeds of TestEveryReaderGetsOneVersionOrAnError")
	growthDrafts = flag.Int("growth.drafts", 20, "drafts for each of them")
)

// growth is one file that writers on two nodes change in turn, and a model of it.
type growth struct {
	*rig
	random *rand.Rand
	noise  []byte
	// content is what the file holds on the node that is writing it.
	content []byte
	// unfinished says that its last writer died, so that the next must replace it.
	unfinished bool

	mu sync.Mutex
	// versions holds the hash of each content that a writer has begun to close, and
	// published how many of those closes have returned.
	versions  []uint64
	published int

	readers         sync.WaitGroup
	whole, refusals atomic.Int64
}

// TestEveryReaderGetsOneVersionOrAnError applies random writes, holes, truncations and
// rewrites, while readers wait for the file, stream it, and hold descriptors of it.
func TestEveryReaderGetsOneVersionOrAnError(t *testing.T) {
	for seed := range uint64(*growthSeeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			g := &growth{rig: newRig(t, 4), random: rand.New(rand.NewPCG(seed, 14)), noise: make([]byte, 3*checksum.Block)}
			_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(g.noise)
			for _, n := range g.nodes {
				n.NoChecksum = seed%4 == 3
				n.start()
			}
			var held []func()
			for range *growthDrafts {
				g.draft(false)
				if !g.unfinished && g.random.IntN(3) == 0 {
					held = append(held, g.hold())
				}
			}
			g.draft(true)
			g.readers.Wait()
			for _, check := range held {
				check()
			}
			for _, n := range g.nodes {
				if data, err := g.connect(n).read(n.Consumer + "/f"); err != nil || !bytes.Equal(data, g.content) {
					t.Errorf("node %s ends with %d bytes, and not the last %d: %v", n.Node, len(data), len(g.content), err)
				}
			}
			t.Logf("%d readers got a version, and %d an error", g.whole.Load(), g.refusals.Load())
			if g.whole.Load() <= g.refusals.Load() {
				t.Error("most readers got an error")
			}
		})
	}
}

func (g *growth) connect(n *rigNode, env ...string) *program {
	p := n.program(env...)
	_, err := p.connect()
	must(g.t, err)
	return p
}

// draft is one writer, from its open to its close or death.
func (g *growth) draft(last bool) {
	mode := []string{"", "append", "append", "in-place"}[g.random.IntN(4)]
	if g.unfinished || len(g.versions) == 0 {
		mode = ""
	}
	n := g.nodes[g.random.IntN(2)]
	if g.unfinished {
		// The readers on the dead writer's node wait for a rerun there.
		n = g.nodes[0]
	}
	w, path := g.connect(n), n.Producer+"/f"
	defer w.kill()
	g.startReader()
	must(g.t, w.open(path, openModes[mode]))
	if mode == "" {
		g.content = nil
	}
	for range 1 + g.random.IntN(4) {
		must(g.t, g.change(w, path, mode))
		g.startReader()
		// Long enough, now and then, for other nodes to hear of the draft.
		time.Sleep(time.Duration(g.random.IntN(15)) * time.Millisecond)
	}
	if g.unfinished = !last && n == g.nodes[0] && g.random.IntN(6) == 0; g.unfinished {
		must(g.t, g.write(w.files[path], len(g.content), g.noise[:1]))
		w.kill()
		eventually(func() bool { return n.service.status().UnfinishedFiles > 0 })
		return
	}
	// An empty file would be held for a second.
	if len(g.content) == 0 {
		must(g.t, g.write(w.files[path], 0, g.noise[:1]))
	}
	g.mu.Lock()
	g.versions = append(g.versions, xxh3.Hash(g.content))
	g.mu.Unlock()
	must(g.t, w.close(path, 0))
	g.mu.Lock()
	g.published++
	g.mu.Unlock()
}

// near returns a size of up to limit, often at the edge of a block.
func (g *growth) near(limit int) int {
	size := g.random.IntN(limit + 1)
	if g.random.IntN(2) == 0 {
		size = min(limit, max(0, size/checksum.Block*checksum.Block+g.random.IntN(3)-1))
	}
	return size
}

func (g *growth) change(w *program, path, mode string) error {
	file, size := w.files[path], len(g.content)
	switch choice := g.random.IntN(10); {
	case choice < 2 || size > 12*checksum.Block:
		// It cuts the file short, or adds a hole.
		size = g.near(min(size, 10*checksum.Block) + choice%2*3*checksum.Block)
		g.content = append(g.content, make([]byte, max(0, size-len(g.content)))...)[:size]
		return errors.Join(w.tell(local.OpHold, local.Rewrites, path), file.Truncate(int64(size)))
	case choice < 3 && size > 0:
		from := g.near(size - 1)
		length := 1 + g.near(size-from-1)
		clear(g.content[from:][:length])
		return errors.Join(w.tell(local.OpHold, local.Rewrites, path),
			unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(from), int64(length)))
	case choice < 5 && mode != "append":
		size = g.near(size + checksum.Block)
	}
	return g.write(file, size, g.noise[g.random.IntN(checksum.Block):][:1+g.near(2*checksum.Block-1)>>g.random.IntN(3)])
}

func (g *growth) write(file *os.File, at int, data []byte) error {
	g.content = append(g.content, make([]byte, max(0, at+len(data)-len(g.content)))...)
	copy(g.content[at:], data)
	_, err := unix.Pwrite(int(file.Fd()), data, int64(at))
	return err
}

// startReader opens the file only on nodes that never write it, since a writer changes it under its own node's readers.
func (g *growth) startReader() {
	n, way := g.nodes[2+g.random.IntN(2)], g.random.IntN(4)
	op, flags := local.OpOpen, local.Read
	switch way {
	case 0:
		op, n = local.OpFollow, g.nodes[g.random.IntN(4)]
	case 1:
		flags |= local.TakesStream
	}
	r, least := g.connect(n, "DYAD_STREAM=*"), g.newest()
	g.readers.Go(func() {
		defer r.kill()
		file, err := r.openToRead(op, flags, n.Consumer+"/f")
		if err != nil {
			g.t.Errorf("the open on node %s failed: %v", n.Node, err)
			return
		}
		defer file.Close()
		data, err := r.take(file, math.MaxInt64)
		if _, explained := errors.AsType[*local.Error](err); explained && way <= 1 {
			g.refusals.Add(1)
		} else if g.whole.Add(1); err != nil || !g.isVersion(data, least) {
			g.t.Errorf("a reader of way %d on node %s got %d bytes that are no version from %d on: %v", way, n.Node, len(data), least, err)
		}
	})
}

// hold opens the file, and returns a function that checks, much later, what it reads.
func (g *growth) hold() (check func()) {
	n := g.nodes[2+g.random.IntN(2)]
	r, want := g.connect(n), xxh3.Hash(g.content)
	file, err := r.openToRead(local.OpOpen, local.Read, n.Consumer+"/f")
	must(g.t, err)
	return func() {
		defer file.Close()
		if data, err := r.take(file, math.MaxInt64); err != nil || xxh3.Hash(data) != want {
			g.t.Errorf("a descriptor on node %s has not kept its version: %v", n.Node, err)
		}
	}
}

func (g *growth) newest() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return max(0, g.published-1)
}

func (g *growth) isVersion(data []byte, least int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Contains(g.versions[least:], xxh3.Hash(data))
}
