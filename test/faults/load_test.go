package faults

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestManyNodesWaitForOneFile(t *testing.T) {
	const size = 32 * mib
	for readers, mostCopies := range map[int]float64{16: 5, 64: 7} {
		t.Run(strconv.Itoa(readers), func(t *testing.T) {
			g := harness.Start(t, harness.Options{Nodes: 1 + readers, Mode: "tcp"})
			owner := g.Nodes[0]
			var waiting []*harness.Process
			for _, n := range g.Nodes[1:] {
				waiting = append(waiting, n.Checksum("f").Start())
			}
			total := func(field string) (sum int64) {
				for _, row := range owner.GroupStatus() {
					sum += row.Count(field)
				}
				return sum
			}
			harness.Eventually(t, "all wait", func() bool { return total("waiters") == int64(readers) })
			want := owner.Produce("f", size, 0)
			for _, reader := range waiting {
				reader.Prints(want)
			}
			copies, appends := float64(owner.Status().BytesServed)/size, total("catalog_appends")
			t.Logf("the owner sent %.2f copies", copies)
			if copies > mostCopies || appends > 2 {
				t.Errorf("want at most %v copies, and writes to the catalog only for its draft and its version, not %d", mostCopies, appends)
			}
		})
	}
}

func TestManyNodesReadOneSmallFile(t *testing.T) {
	const size = 256 << 10
	g := harness.Start(t, harness.Options{Nodes: 33, Mode: "tcp"})
	owner := g.Nodes[0]
	var waiting []*harness.Process
	for _, n := range g.Nodes[1:] {
		waiting = append(waiting, n.Checksum("f").Start())
	}
	want := owner.Produce("f", size, 0)
	for _, reader := range waiting {
		reader.Prints(want)
	}
	copies := owner.Status().BytesServed / size
	if t.Logf("the owner sent %d copies", copies); copies > 8 {
		t.Error("want at most 8")
	}
}

func TestTenThousandWaiters(t *testing.T) {
	const waiters = 10_000
	program := harness.Compile(t, "testdata/waiters.c")
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	crowd := b.Preloaded(program, b.Consumer, strconv.Itoa(waiters)).Within(3 * time.Minute).Start()
	awaitWaiters(t, b, waiters)
	b.Consume("other", a.Produce("other", mib, 0))
	a.Preloaded("sh", "-c", `for i in $(seq 0 99); do echo $i > "$0/f$i"; done`, a.Producer).OK()
	crowd.OK()
	b.CheckMemory()
}

func TestStoppingEndsALongWaitWithItsReason(t *testing.T) {
	t.Parallel()
	n := harness.Start(t, harness.Options{Nodes: 1}).Nodes[0]
	waiter := n.Checksum("absent").Start()
	awaitWaiters(t, n, 1)
	time.Sleep(200 * time.Millisecond) // until it is parked
	n.Stop()
	waiter.Fails("/absent", "the service was stopped")
}

func TestPastItsLimitAServiceRefusesAtOnce(t *testing.T) {
	t.Parallel()
	program := harness.Compile(t, "testdata/waiters.c")
	g := harness.New(t, harness.Options{Mode: "tcp"})
	a, b := g.Nodes[0], g.Nodes[1]
	a.Start()
	start := b.StartCommand()
	start.Args = append([]string{"sh", "-c", `ulimit -n 400 && exec "$@"`, "sh"}, start.Args...)
	start.OK()
	b.Preloaded(program, b.Consumer, "340").Fails("limit of 300 connections")
	harness.Eventually(t, "the service has room again", func() bool { return b.Dyad("status").Run().Status == 0 })
	b.Consume("f", a.Produce("f", 100, 0))
}

func TestAFileOfMoreThanFourGiB(t *testing.T) {
	for _, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			options := harness.Options{Mode: mode}
			if mode == "flux_rpc" {
				options.Catalog = harness.Flux
			}
			g := harness.Start(t, options)
			a, b := g.Nodes[0], g.Nodes[1]
			// Holes within the blocks spare the disks; the marks show a block that is misplaced.
			file, err := os.Create(a.Producer + "/large")
			must(t, err)
			for offset := int64(0); offset <= 4<<30; offset += mib {
				_, err := file.WriteAt(fmt.Appendf(nil, "%4d", offset/mib), offset)
				must(t, err)
			}
			must(t, file.Close())
			a.Dyad("publish", file.Name()).Within(5 * time.Minute).OK()
			small := a.Produce("small", 100, 0)

			reader := b.Preloaded("cmp", b.Consumer+"/large", file.Name()).Within(10 * time.Minute).Start()
			harness.Eventually(t, "the fetch has begun", func() bool { return arrived(b) > 0 })
			b.Consume("small", small)
			isAbsent(t, b.Consumer+"/large")
			reader.OK()
			a.CheckMemory()
			b.CheckMemory()
		})
	}
}

func TestAFrozenPeerHoldsUpNobodyElse(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		options.Nodes = 3
		g := harness.Start(t, options)
		sound, consumer, frozen := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		consumer.Consume("first", frozen.Produce("first", mib, 0))
		var sums []string
		for i := range 12 {
			sums = append(sums, frozen.Produce(fmt.Sprint("f", i), 1500_000, byte(i)))
		}
		frozen.Signal(unix.SIGSTOP)
		var stuck []*harness.Process
		for i := range sums {
			stuck = append(stuck, consumer.Checksum(fmt.Sprint("f", i)).Start())
		}
		consumer.Consume("small", sound.Produce("small", 100, 0))
		consumer.Consume("large", sound.Produce("large", 8*mib, 0))
		frozen.Signal(unix.SIGCONT)
		for i, reader := range stuck {
			reader.Prints(sums[i])
		}
	})
}

func TestMetricsCountWhatHappened(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{Flags: []string{"--metrics=127.0.0.1:0", "--capacity=5000"}})
	a, b := g.Nodes[0], g.Nodes[1]
	want := a.Produce("f", 3000, 0)
	b.Consume("f", want)
	b.Consume("f", want)
	b.Consume("g", a.Produce("g", 4000, 0))
	b.Checksum("absent").Start()
	awaitWaiters(t, b, 1)
	for n, lines := range map[*harness.Node][]string{
		a: {"served_bytes_total 7000", "published_files_total 2", "publish_seconds_count 2"},
		b: {"fetched_bytes_total 7000", "fetch_seconds_count 2", "hits_total 1", "evictions_total 1", "waiters 1",
			"retries_total 0", "checksum_failures_total 0", "cached_bytes 4000"},
	} {
		response, err := http.Get(fmt.Sprint("http://", n.Status().Fields["metrics"], "/metrics"))
		must(t, err)
		page, err := io.ReadAll(response.Body)
		must(t, err)
		response.Body.Close()
		for _, line := range lines {
			if !strings.Contains(string(page), "\ndyad_"+line+"\n") {
				t.Errorf("node %s lacks %q", n.Name, line)
			}
		}
	}
}
