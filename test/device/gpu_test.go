//go:build cgo

package device

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dyad/client/cuda"
	"dyad/test/harness"
)

func needGPU(t testing.TB) {
	t.Helper()
	result := harness.Command(t, harness.Path(t, "libexec/dyad/device-check")).Run()
	if strings.HasPrefix(result.Stderr, "there is no CUDA device") {
		t.Skip("this machine has no GPU")
	} else if result.Status != 0 {
		t.Fatal(result)
	}
}

func TestCOnAGPU(t *testing.T) {
	needGPU(t)
	toolkit, lib := toolkits(t)[0], harness.Path(t, "lib")
	program := harness.Compile(t, source(t, "gpu.c"), "-isystem", toolkit+"/include", "-I"+harness.Path(t, "include"),
		"-L"+lib, "-Wl,-rpath="+lib, "-ldyad_client", "-L"+toolkit+"/lib64/stubs", "-L"+toolkit+"/lib/stubs", "-lcuda")
	g := startWithFile(t)
	for _, name := range []string{"boundaries", "concurrent_callers", "versions", "contexts", "reset", "streams",
		"other_streams_are_not_waited_for", "graph_capture", "kinds_of_memory", "bad_buffers", "forked_child", "early_fork"} {
		t.Run(name, func(t *testing.T) { reading(g.For(t), program, name).OK() })
	}
	t.Run("device_fails", func(t *testing.T) {
		owner, n := g.For(t).Nodes[0], g.For(t).Nodes[1]
		reader, input := n.Linked(program, "device_fails", n.Consumer+"/late", owner.Producer+"/f").Converse()
		harness.Eventually(t, "the read waits", func() bool { return n.Status().Count("waiters") == 1 })
		input.Close()
		reader.Await("broken")
		owner.Produce("late", fileSize, 1)
		reader.OK()
	})
}

func TestGoOnAGPU(t *testing.T) {
	needGPU(t)
	g := startWithFile(t)
	file := g.Nodes[1].Open("f")
	original, _ := os.ReadFile(g.Nodes[0].Producer + "/f")
	address, contents := allocate(t, fileSize)

	// Callers fill neighbouring slices, each from an offset of its own.
	random, want := rand.New(rand.NewPCG(1, 2)), contents()
	var callers sync.WaitGroup
	start := 1
	for _, edge := range []int{1, 256 << 10, 1 << 20, 4 << 20} {
		for length := edge - 1; length <= edge+1; length++ {
			to, offset := cuda.Buffer{Address: address + uintptr(start), Length: length}, random.IntN(fileSize-length)
			copy(want[start:], original[offset:offset+length])
			callers.Go(func() {
				if n, err := cuda.ReadAt(file, to, int64(offset)); n != length || err != nil {
					t.Errorf("%d bytes at %d gave %d, %v", length, offset, n, err)
				}
			})
			start += length + 1
		}
	}
	callers.Wait()
	if !bytes.Equal(contents(), want) {
		t.Error("the slices hold wrong bytes")
	}

	all := cuda.Buffer{Address: address, Length: fileSize}
	if n, err := cuda.ReadAt(file, all, 3); n != fileSize-3 || !errors.Is(err, io.EOF) || !bytes.Equal(contents()[:n], original[3:]) {
		t.Errorf("reading past the end gave %d, %v", n, err)
	}
	if _, err := cuda.ReadAt(file, cuda.Buffer{Address: address + 1, Length: fileSize}, 0); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a short buffer gave %v", err)
	}
	g.Nodes[0].Produce("f", fileSize, 2)
	if _, err := cuda.ReadAt(file, all, 0); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("a replaced version gave %v", err)
	}
}

func TestPythonOnAGPU(t *testing.T) {
	needGPU(t)
	for _, name := range []string{"torch", "torch expandable_segments:True", "torch backend:cudaMallocAsync", "cupy", "numba"} {
		t.Run(name, func(t *testing.T) {
			library, allocator, _ := strings.Cut(name, " ")
			python, g := harness.NeedPython(t, library, "numpy"), startWithFile(t)
			n := g.Nodes[1]
			n.Linked(python, "-B", source(t, "arrays.py"), library, n.Consumer+"/f", g.Nodes[0].Producer+"/f").
				With("PYTORCH_CUDA_ALLOC_CONF=" + allocator).Within(5 * time.Minute).OK()
		})
	}
}

func TestCommandsOnAGPU(t *testing.T) {
	needGPU(t)
	n := harness.New(t, harness.Options{Nodes: 1}).Nodes[0]
	if report := n.Dyad("doctor").OK(); !strings.Contains(report, "Device buffers\n  ok    GPU 0 (") {
		t.Error(report)
	}
	table := n.Dyad("bench", "--rows=device-64k", "--count=3", "--repeat=1", "--catalogs=embedded", "--modes=tcp").Within(5 * time.Minute).OK()
	if !strings.Contains(table, "Read 3 × 64 KiB into a GPU") {
		t.Error(table)
	}
}

// BenchmarkGo compares the best reads of a remote 1 GiB file into device and host memory.
func BenchmarkGo(b *testing.B) {
	needGPU(b)
	const size = 1 << 30
	g := harness.Start(b, harness.Options{Mode: "tcp", TempDir: "/dev/shm"})
	g.Nodes[0].Produce("f", size, 1)
	file, host := g.Nodes[1].Open("f"), bytes.Repeat([]byte{1}, size)
	address, contents := allocate(b, size)
	ways := map[string]func() (int, error){
		"host":   func() (int, error) { return file.ReadAt(host, 0) },
		"device": func() (int, error) { return cuda.ReadAt(file, cuda.Buffer{Address: address, Length: size}, 0) },
	}
	best := map[string]time.Duration{"host": time.Hour, "device": time.Hour}
	for b.Loop() {
		for name, read := range ways {
			start := time.Now()
			if _, err := read(); err != nil {
				b.Fatal(err)
			}
			best[name] = min(best[name], time.Since(start))
		}
	}
	if !bytes.Equal(contents(), host) {
		b.Error("the device holds wrong bytes")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(best["host"].Seconds()*1e3, "host-ms")
	b.ReportMetric(best["device"].Seconds()/best["host"].Seconds(), "device/host")
}
