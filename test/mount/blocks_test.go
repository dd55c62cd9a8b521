package mount

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func randomBytes(size int, seed byte) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

// produce writes without a mount, which is quicker.
func produce(t testing.TB, n *harness.Node, name string, content []byte) {
	t.Helper()
	must(t, os.WriteFile(n.Producer+"/"+name, content, 0o644))
	n.Dyad("publish", n.Producer+"/"+name).OK()
}

// open keeps the test's own poller off the mount.
func open(t testing.TB, n *harness.Node, name string) *os.File {
	t.Helper()
	fd, err := unix.Open(n.MountPoint()+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(t, err)
	file := os.NewFile(uintptr(fd), name)
	t.Cleanup(func() { file.Close() })
	return file
}

func requireRange(t testing.TB, file interface {
	ReadAt([]byte, int64) (int, error)
}, content []byte, offset, length int) {
	t.Helper()
	got := make([]byte, length)
	if _, err := file.ReadAt(got, int64(offset)); err != nil || !bytes.Equal(got, content[offset:offset+length]) {
		t.Fatalf("%d bytes at %d are wrong (%v)", length, offset, err)
	}
}

// moved returns the bytes that a node fetches during some work.
func moved(n *harness.Node, work func()) int64 {
	before := n.Status().BytesFetched
	work()
	return n.Status().BytesFetched - before
}

func TestAFileMayBeLargerThanTheCapacity(t *testing.T) {
	harness.EachMode(t, []string{"tcp", "ucx", "margo", "flux_rpc"}, func(t *testing.T, options harness.Options) {
		const capacity = 8 * mib
		options.Flags = []string{"--capacity=8M"}
		g := start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		content, random := randomBytes(64*mib+123, 1), rand.New(rand.NewPCG(1, 2))
		produce(t, a, "big", content)
		var file *os.File
		if n := moved(b, func() { file = open(t, b, "big") }); n != 0 {
			t.Errorf("opening moved %d bytes", n)
		}
		if n := moved(b, func() {
			for range 10 {
				requireRange(t, file, content, random.IntN(len(content)-4096), 4096)
			}
		}); n > 20*mib {
			t.Errorf("ten small reads moved %d bytes", n)
		}
		// These evict one another's blocks.
		var readers []*harness.Process
		for _, skip := range []int{0, 20 * mib, 40 * mib} {
			readers = append(readers, shell(b, fmt.Sprintf(`cmp -i %d big "$1"`, skip), a.Producer+"/big").Start())
		}
		for _, p := range readers {
			p.OK()
		}
		if status := b.Status(); status.Count("bytes_cached") > capacity || status.Count("evictions") == 0 || status.Count("checksum_failures") != 0 {
			t.Errorf("%+v", status.Fields)
		}
	})
}

func TestSlicesOfHDF5MoveTheirBlocks(t *testing.T) {
	for _, checksum := range []string{"on", "off"} {
		a, b := pair(t, "--capacity=16M", "--checksum="+checksum)
		python(t, a, "import h5py, numpy\nwith h5py.File('f.h5', 'w') as f: f['x'] = numpy.arange(12 << 20).reshape(-1, 8192)", "h5py").OK()
		const slice = "import h5py\nwith h5py.File('f.h5') as f: print(f['x'][1000].sum(), f['x'][77, 5:8])"
		want := python(t, a, "os.chdir('"+a.Producer+"')\n"+slice, "h5py").OK()
		if n := moved(b, func() { python(t, b, slice, "h5py").Start().Prints(want) }); n > 6*mib {
			t.Errorf("two slices moved %d bytes", n)
		}
	}
}

func TestAPartialCopyServesEveryInterfaceAndOtherNodes(t *testing.T) {
	g := start(t, harness.Options{Nodes: 3})
	a, b, c := g.Nodes[0], g.Nodes[1], g.Nodes[2]
	content := randomBytes(16*mib, 2)
	copy(content[5*mib+9000:], "some text")
	produce(t, b, "big", content)
	requireRange(t, open(t, a, "big"), content, 5*mib+4096, 4096)
	b.Kill()
	offset := fmt.Sprint(5*mib + 9000)
	if n := moved(a, func() {
		requireRange(t, a.Open("big"), content, 5*mib+500_000, 300_000)
		expect(t, a.Dyad("cat", "--offset", offset, "--length", "9", a.Consumer+"/big"), "some text")
		// pydyad reads ranges with the C library.
		expect(t, a.Linked(harness.NeedPython(t, "fsspec"), "-c", `import pydyad, pydyad.filesystem, sys
path, at, got = sys.argv[1], int(sys.argv[2]), bytearray(4)
pydyad.Dyad.connect().read_into(path, got, at)
print(bytes(got), pydyad.filesystem.DyadFileSystem().cat_file("big", at + 5, at + 9))`, a.Consumer+"/big", offset), "b'some' b'text'")
	}); n != 0 {
		t.Errorf("%d bytes were fetched again", n)
	}
	expect(t, c.Dyad("cat", "--offset", offset, "--length", "9", c.Consumer+"/big"), "some text")
	requireRange(t, open(t, c, "big"), content, 5*mib+8192, 4096)
}

func TestNoBlockMovesTwice(t *testing.T) {
	a, b := pair(t)
	content := randomBytes(12*mib+5, 3)
	produce(t, a, "whole", content)
	produce(t, a, "begun", content)
	if n := moved(b, func() {
		shell(b, `cmp whole "$1"`, a.Producer+"/whole").OK()
		harness.Eventually(t, "the complete copy is an ordinary one", func() bool { return b.Status().Count("files_fetched") == 1 })
		requireRange(t, open(t, b, "begun"), content, 3*mib, 4096)
		b.Dyad("fetch", b.Consumer+"/whole", b.Consumer+"/begun").OK()
	}); n != 2*int64(len(content)) || b.Status().Count("bytes_cached") != n {
		t.Errorf("two files of %d bytes moved %d", len(content), n)
	}
	content[7*mib]++
	produce(t, a, "whole", content)
	if n := moved(b, func() { shell(b, `cmp whole "$1"`, a.Producer+"/whole").OK() }); n != mib {
		t.Errorf("a change of one block moved %d bytes", n)
	}
	python(t, a, "with open('sparse', 'wb') as f: f.seek(1 << 40); f.write(b'end')").OK()
	if n := moved(b, func() { expect(t, shell(b, "head -c 9M sparse | tr -d '\\0'; tail -c 3 sparse"), "end") }); n != 3 {
		t.Errorf("holes moved: %d bytes", n)
	}
	produce(t, a, "part", content)
	requireRange(t, open(t, b, "part"), content, 0, 1)
	shell(a, "rm whole begun sparse part").OK()
	awaitCount(t, b, "bytes_cached", 0)
}

func TestADescriptorKeepsToOneVersion(t *testing.T) {
	a, b := pair(t)
	first, second := randomBytes(8*mib, 4), randomBytes(8*mib, 5)
	produce(t, a, "f", first)
	produce(t, a, "copied", first)
	b.Dyad("fetch", b.Consumer+"/copied").OK()
	old, copied := open(t, b, "f"), open(t, b, "copied")
	requireRange(t, old, first, 0, 4096)
	shell(a, "chmod 600 f").OK()
	requireRange(t, old, first, 2*mib, 4096)
	produce(t, a, "f", second)
	produce(t, a, "copied", second)
	requireRange(t, open(t, b, "copied"), second, 0, len(second))
	requireRange(t, copied, first, 0, len(first))
	requireRange(t, open(t, b, "f"), second, 5*mib, 4096)
	requireRange(t, old, first, 0, 4096)
	produce(t, a, "f", first)
	// What a partial copy has may be outdated for a read that holds on to no version.
	b.Linked(harness.NeedPython(t), "-c", "import pydyad, sys; got = bytearray(1); pydyad.Dyad.connect().read_into(sys.argv[1], got, 5 << 20); print(got[0])",
		b.Consumer+"/f").Start().Prints(fmt.Sprintln(first[5*mib]))
	produce(t, a, "f", second)
	if _, err := old.ReadAt(make([]byte, 1), 5*mib); err == nil || !strings.Contains(err.Error(), "stale") {
		t.Errorf("a read of the version that has gone gave %v", err)
	}
}

func TestAnOwnerDiesUnderAMappedFile(t *testing.T) {
	a, b := pair(t)
	produce(t, b, "big", randomBytes(8*mib, 6))
	died := newGate(t)
	const maps = "f = open('big', 'rb'); m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ); first = m[0]\n"
	mapper := reach(t, python(t, a, maps+died.python()+"print(m[0] == first); m[6 << 20]").With("DYAD_TIMEOUT=0.5"))
	patient := reach(t, python(t, a, maps+died.python()+"print('reading'); m[4 << 20]"))
	b.Kill()
	died.open(t)
	if got := mapper.Wait(); got.Status != 128+int(unix.SIGBUS) || got.Stdout != "True\n" || !strings.Contains(got.Stderr, "dyad: "+a.MountPoint()+"/big: gave up") {
		t.Error(got)
	}
	patient.Await("reading")
	patient.Signal(unix.SIGKILL)
	if got := patient.Wait(); got.Status != 128+int(unix.SIGKILL) {
		t.Error(got)
	}
}

func TestAFullDiskFailsWritesAndNoReads(t *testing.T) {
	g := start(t, harness.Options{Configure: func(n *harness.Node) {
		if n.Rank == 1 {
			harness.MountSmall(t, n.Producer, "4m")
		}
	}})
	a, b := g.Nodes[0], g.Nodes[1]
	for name, size := range map[string]int{"big": 12 * mib, "later": 3 * mib, "small": 300_000} {
		produce(t, a, name, randomBytes(size, 7))
	}
	shell(b, `cmp big "$1/big"`, a.Producer).OK()
	b.Dyad("clean", "--copies").OK()
	shell(b, "head -c 8M /dev/urandom > own").Fails("No space left")
	shell(b, `cmp later "$1/later" && cmp small "$1/small"`, a.Producer).OK()
}

// zstd, tar and install set a file's mode or time after its close, while a reader may have it open.
func TestANewModeOrTimeFailsNoReader(t *testing.T) {
	a, b := pair(t)
	writer := python(t, a, `for i in range(150):
    with open(f'f{i}', 'wb') as f: f.write(bytes([i]) * (1500000 if i % 10 == 0 else 100))
    os.utime(f'f{i}', (i, i)); os.chmod(f'f{i}', 0o600); os.utime(f'f{i}'); time.sleep(0.002)`).Start()
	expect(t, python(t, b, `for i in range(150):
    while not os.path.exists(f'f{i}'): pass
    with open(f'f{i}', 'rb') as f: assert f.read() == bytes([i]) * (1500000 if i % 10 == 0 else 100)
print('same')`), "same")
	writer.OK()
}
