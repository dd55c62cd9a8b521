package flux

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

// These take minutes and gigabytes, so they run only when asked for:
//
//	go test ./test/flux -run '^$' -bench . -benchtime 1x -timeout 1h

var steps = flag.Int("steps", 10, "the hundreds of thousands of files that BenchmarkManyFiles publishes")

const (
	stepFiles = 100_000
	dirFiles  = 1000
	longWait  = 10 * time.Minute
)

func timed(cmd *harness.Cmd) (output string, microseconds float64) {
	began := time.Now()
	output = cmd.Within(longWait).OK()
	return output, float64(time.Since(began).Microseconds())
}

// procNumber reads the first number after label in a file of /proc.
func procNumber(b *testing.B, path, label string) (number float64) {
	text, err := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), label)
	if err == nil {
		_, err = fmt.Sscan(rest, &number)
	}
	if err != nil {
		b.Fatalf("%s: %v", path, err)
	}
	return number
}

func residentBytes(b *testing.B, pid int) float64 {
	return 1024 * procNumber(b, fmt.Sprintf("/proc/%d/status", pid), "VmRSS:")
}

func brokerPID(n *harness.Node) int {
	pid, _ := strconv.Atoi(strings.TrimSpace(n.Command("flux", "getattr", "broker.pid").OK()))
	return pid
}

// makeTree writes empty files, which take the least memory, behind DYAD's back.
func makeTree(b *testing.B, root string) {
	for file := range stepFiles {
		dir := fmt.Sprint(root, "/d", file/dirFiles)
		if file%dirFiles == 0 {
			_ = os.MkdirAll(dir, 0o700)
		}
		if err := os.WriteFile(fmt.Sprint(dir, "/f", file%dirFiles), nil, 0o600); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkManyFiles prints what each further 100,000 files cost.
func BenchmarkManyFiles(b *testing.B) {
	for _, catalog := range []harness.Catalog{harness.Embedded, harness.Flux} {
		b.Run(string(catalog), func(b *testing.B) {
			g := harness.Start(b, harness.Options{Catalog: catalog, Nodes: 3, Mode: "tcp", TempDir: "/dev/shm"})
			producer, consumer := g.Nodes[1], g.Nodes[2]
			watched := []int{producer.PID(), consumer.PID(), g.Nodes[0].PID()}
			if catalog == harness.Flux {
				watched[2] = brokerPID(g.Nodes[0])
			}
			var before []float64
			for _, pid := range watched {
				before = append(before, residentBytes(b, pid))
			}
			fmt.Println("\n    files | µs for each: publish lookup listed | bytes for each: owner consumer catalog")
			for step := range *steps {
				name := fmt.Sprint("/s", step)
				makeTree(b, producer.Producer+name)
				_, publishing := timed(producer.Dyad("publish", producer.Producer+name))
				listing, listingTime := timed(consumer.Preloaded("find", consumer.Consumer+name, "-name", "f*"))
				if got := strings.Count(listing, "\n"); got != stepFiles {
					b.Fatalf("%d files are listed", got)
				}
				const lookups = 5000
				var paths strings.Builder
				for i := range lookups {
					file := i * 7919 % ((step + 1) * stepFiles)
					fmt.Fprintf(&paths, "%s/s%d/d%d/f%d\n", consumer.Consumer, file/stepFiles, file%stepFiles/dirFiles, file%dirFiles)
				}
				stat := consumer.Preloaded("xargs", "stat", "--format=%s")
				stat.Stdin = strings.NewReader(paths.String())
				_, looking := timed(stat)

				files := (step + 1) * stepFiles
				fmt.Printf("%9d | %20.1f %6.1f %6.1f | %15s", files, publishing/stepFiles, looking/lookups, listingTime/stepFiles, "")
				for i, pid := range watched {
					fmt.Printf(" %6.0f", (residentBytes(b, pid)-before[i])/float64(files))
				}
				fmt.Println()
			}
		})
	}
}

// processorTime returns that of a process's threads whose names have a prefix, in microseconds.
func processorTime(b *testing.B, pid int, prefix string) (microseconds float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		if name, _ := os.ReadFile(thread + "/comm"); strings.HasPrefix(string(name), prefix) {
			microseconds += procNumber(b, thread+"/schedstat", "") / 1000
		}
	}
	return microseconds
}

// kvsWork sums what the KVS and the content store have done on a rank.
func kvsWork(b *testing.B, n *harness.Node, pid int) (microseconds, commits float64) {
	var stats struct {
		Counts struct{ Commit struct{ Count float64 } } `json:"transaction-opcount"`
	}
	if err := json.Unmarshal([]byte(n.Command("flux", "module", "stats", "kvs").OK()), &stats); err != nil {
		b.Fatal(err)
	}
	return processorTime(b, pid, "kvs") + processorTime(b, pid, "content"), stats.Counts.Commit.Count
}

// BenchmarkManyBrokers has half of the ranks write while the others read and
// check, and reports the work of the KVS on all ranks for each file.
func BenchmarkManyBrokers(b *testing.B) {
	const files, size = 3200, "4096"
	workload := harness.Workload(b)
	for _, brokers := range []int{4, 8, 16, 32} {
		b.Run(fmt.Sprint(brokers), func(b *testing.B) {
			g := harness.Start(b, harness.Options{Catalog: harness.Flux, Nodes: brokers, Mode: "tcp", TempDir: "/dev/shm"})
			var pids []int
			for _, n := range g.Nodes {
				pids = append(pids, brokerPID(n))
			}
			total := func() (microseconds, commits float64) {
				for rank, n := range g.Nodes {
					spent, count := kvsWork(b, n, pids[rank])
					microseconds, commits = microseconds+spent, commits+count
				}
				return microseconds, commits
			}
			spentBefore, commitsBefore := total()
			b.ResetTimer()
			var programs []*harness.Process
			for pair := range brokers / 2 {
				producer, consumer := g.Nodes[pair], g.Nodes[brokers/2+pair]
				name, count, seed := fmt.Sprint("/p", pair), fmt.Sprint(files/(brokers/2)), fmt.Sprint(pair)
				producer.Command("mkdir", producer.Producer+name).OK()
				programs = append(programs,
					consumer.Preloaded(workload, "read", consumer.Consumer+name, count, size, seed).Within(longWait).Start(),
					producer.Preloaded(workload, "write", producer.Producer+name, count, size, seed).Within(longWait).Start())
			}
			for _, program := range programs {
				program.OK()
			}
			b.StopTimer()
			spent, commits := total()
			b.ReportMetric((spent-spentBefore)/files, "kvs-µs/file")
			b.ReportMetric((commits-commitsBefore)/files, "commits/file")
		})
	}
}
