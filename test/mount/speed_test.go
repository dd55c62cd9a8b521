package mount

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

// best runs each of several commands in turn, three times over, and returns each one's shortest time.
func best(prepare func(), commands ...*harness.Cmd) []time.Duration {
	times := make([]time.Duration, len(commands))
	for range 3 {
		for i, cmd := range commands {
			prepare()
			began := time.Now()
			cmd.OK()
			if took := time.Since(began); times[i] == 0 || took < times[i] {
				times[i] = took
			}
		}
	}
	return times
}

func reportRatio(b *testing.B, times []time.Duration, other string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[0].Seconds(), "s/mount")
	b.ReportMetric(times[1].Seconds(), "s/"+other)
	b.ReportMetric(times[0].Seconds()/times[1].Seconds(), "multiple")
}

func eachCatalog(b *testing.B, options harness.Options, run func(*testing.B, *harness.Group)) {
	for _, options.Catalog = range []harness.Catalog{harness.Embedded, harness.Flux} {
		options.TempDir, options.Mode = "/dev/shm", "tcp"
		b.Run(string(options.Catalog), func(b *testing.B) { run(b, start(b, options)) })
	}
}

func BenchmarkTenSmallReads(b *testing.B) {
	content := randomBytes(1<<30, 1)
	eachCatalog(b, harness.Options{Flags: []string{"--capacity=64M"}}, func(b *testing.B, g *harness.Group) {
		produce(b, g.Nodes[0], "big", content)
		random := rand.New(rand.NewPCG(1, 1))
		bytes := moved(g.Nodes[1], func() {
			file := open(b, g.Nodes[1], "big")
			for range 10 {
				requireRange(b, file, content, random.IntN(len(content)-4096), 4096)
			}
		})
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(bytes)/mib, "MiB-moved")
	})
}

func BenchmarkAWholeFile(b *testing.B) {
	content := randomBytes(1<<30, 1)
	eachCatalog(b, harness.Options{}, func(b *testing.B, g *harness.Group) {
		produce(b, g.Nodes[0], "big", content)
		n, read := g.Nodes[1], []string{"dd", "of=/dev/null", "bs=128K"}
		reportRatio(b, best(func() {
			// The kernel's pages go with the mount.
			n.Dyad("mount", "-u").OK()
			n.Dyad("clean", "--copies").OK()
			g.MountAll()
			// As in `dyad bench`: a virtual machine is slow to fill memory that it has not used lately.
			n.Command("sh", "-c", `dd if=/dev/zero of="$0" bs=1M count=2048; rm "$0"`, g.Dir+"/scratch").OK()
		}, n.Command(append(read, "if="+n.MountPoint()+"/big")...), n.Preloaded(append(read, "if="+n.Consumer+"/big")...)), "preload")
	})
}

func imports(n *harness.Node, dir string) *harness.Cmd {
	return n.Command(dir+"/bin/python", "-B", "-c", "import scipy.linalg; print(scipy.linalg.__file__)")
}

func BenchmarkAnImport(b *testing.B) {
	local := harness.NeedEnvironment(b)
	eachCatalog(b, harness.Options{Flags: []string{"--origin", local}}, func(b *testing.B, g *harness.Group) {
		first, second := g.Nodes[0], g.Nodes[1]
		imports(first, first.MountPoint()).OK()
		began := time.Now()
		if module := imports(second, second.MountPoint()).OK(); !strings.HasPrefix(module, second.MountPoint()) {
			b.Fatalf("it has imported %s", module)
		}
		b.ReportMetric(time.Since(began).Seconds(), "s/cold")
		imports(second, second.MountPoint()).OK()
		reportRatio(b, best(func() {}, imports(second, second.MountPoint()), imports(second, local)), "local")
		status := second.Status()
		b.ReportMetric(float64(status.BytesFromOrigin), "origin-bytes")
		b.ReportMetric(float64(status.Count("origin_listings")), "origin-listings")
	})
}

func BenchmarkSixteenImports(b *testing.B) {
	eachCatalog(b, harness.Options{Nodes: 16, Flags: []string{"--origin", harness.NeedEnvironment(b)}}, func(b *testing.B, g *harness.Group) {
		var programs []*harness.Process
		for _, n := range g.Nodes {
			programs = append(programs, imports(n, n.MountPoint()).Start())
		}
		for _, p := range programs {
			p.OK()
		}
		var read, oneCopy, mostSent int64
		for _, row := range g.Nodes[0].GroupStatus() {
			read, oneCopy, mostSent = read+row.BytesFromOrigin, max(oneCopy, row.BytesFromOrigin+row.BytesFetched), max(mostSent, row.BytesServed)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(oneCopy)/mib, "MiB/copy")
		b.ReportMetric(float64(read)/float64(oneCopy), "copies-from-origin")
		b.ReportMetric(float64(mostSent)/float64(oneCopy), "most-copies-sent")
	})
}
