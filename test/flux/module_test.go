package flux

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"dyad/test/harness"

	"golang.org/x/sys/unix"
)

func idle(t testing.TB, nodes int) *harness.Group {
	return harness.New(t, harness.Options{Catalog: harness.Flux, Nodes: nodes})
}

func load(t testing.TB, n *harness.Node, args ...string) *harness.Cmd {
	return n.Command(append([]string{"flux", "module", "load", harness.Path(t, "lib", "dyad.so")}, args...)...)
}

func loaded(n *harness.Node) bool {
	return strings.Contains(n.Command("flux", "module", "list").OK(), "\ndyad ")
}

func TestTheModuleLoadsAndUnloads(t *testing.T) {
	g := idle(t, 3)
	a, b := g.Nodes[1], g.Nodes[2]
	for _, name := range []string{"first", "second"} {
		load(t, a, "--mode=TCP", a.Producer).OK()
		load(t, b, "-m", "tcp", strings.TrimPrefix(b.Consumer, g.Dir+"/")).OK() // relative to the broker
		pass(t, a, b, name)
		for _, n := range []*harness.Node{a, b} {
			pid := n.PID()
			n.Command("flux", "module", "remove", "dyad").OK()
			if harness.Alive(pid) {
				t.Fatal("the service outlived the module")
			}
		}
	}
}

func TestABadLoadLeavesTheBrokerWell(t *testing.T) {
	n := idle(t, 2).Nodes[1]
	for cause, args := range map[string][]string{
		"pigeon":       {"--mode=pigeon", n.Producer},
		"no-such-flag": {"--no-such-flag"},
		"/dev/null":    {"/dev/null/dir"},
		"capacity":     {"--capacity"},
	} {
		load(t, n, args...).Fails()
		if log := n.Command("flux", "dmesg").OK(); !strings.Contains(log, cause) || loaded(n) {
			t.Errorf("after loading with %q the broker's log is:\n%s", args, log)
		}
	}
	load(t, n, "--help").Run()
	if loaded(n) {
		t.Error("asking for help loaded the module")
	}

	stray := t.TempDir() + "/dyad.so"
	n.Command("cp", harness.Path(t, "lib", "dyad.so"), stray).OK()
	n.Command("flux", "module", "load", stray).Fails("No such file")
	load(t, n, n.Producer).OK()
}

func TestAKilledServiceComesBack(t *testing.T) {
	g := start(t, 3, "")
	producer, consumer := g.Nodes[1], g.Nodes[2]
	producer.Preloaded("sh", "-c", `echo kept > "$0"`, producer.Producer+"/before").OK()
	for range 2 {
		producer.Kill()
		harness.Eventually(t, "the module has restarted the service", func() bool { return producer.PID() != 0 })
	}
	if got := consumer.Preloaded("cat", consumer.Consumer+"/before").OK(); got != "kept\n" {
		t.Errorf("got %q", got)
	}
	pass(t, producer, consumer, "after")
}

func TestAFrozenServiceDoesNotHoldTheModule(t *testing.T) {
	n := start(t, 1, "").Nodes[0]
	pid := n.Signal(unix.SIGSTOP)
	n.Command("flux", "module", "remove", "dyad").OK()
	if harness.Alive(pid) {
		t.Error("the service outlived the module")
	}
}

func TestStartAndStopReachEveryRank(t *testing.T) {
	g := idle(t, 3)
	for _, n := range g.Nodes {
		n.Producer = g.Dir + "/with space " + n.Name
		n.Consumer = n.Producer
	}
	for range 2 {
		g.Nodes[1].Dyad("start", g.Dir+"/with space {node}").OK()
	}
	pass(t, g.Nodes[0], g.Nodes[2], "f")
	for range 2 {
		g.Nodes[2].Dyad("stop").OK()
	}
	for _, n := range g.Nodes {
		harness.Eventually(t, "the module has left", func() bool { return !loaded(n) && n.PID() == 0 })
	}
}

func TestProgramsRaceToStartTheService(t *testing.T) {
	g := idle(t, 3)
	producer, consumer := g.Nodes[1], g.Nodes[2]
	var programs []*harness.Process
	for i := range 6 {
		programs = append(programs,
			consumer.Preloaded("grep", "-qx", fmt.Sprint(i), fmt.Sprint(consumer.Consumer, "/f", i)).Start(),
			producer.Preloaded("sh", "-c", `echo $1 > "$0"`, fmt.Sprint(producer.Producer, "/f", i), fmt.Sprint(i)).Start())
	}
	for _, program := range programs {
		program.OK()
	}
	if !loaded(producer) || !loaded(consumer) || loaded(g.Nodes[0]) {
		t.Error("the module should be on just the ranks that used it")
	}
}

// A module that stays makes the instance stall, complain and fail.
func TestTheInstanceEndsCleanlyWithServicesRunning(t *testing.T) {
	harness.NeedCatalog(t, harness.Flux)
	dir := t.TempDir()
	const script = `"$0" start "$1/{node}" > /dev/null && "$0" status --json > "$1/status"`
	result := harness.Command(t, "flux", "start", "--test-size=3", "sh", "-c", script, harness.Path(t, "bin", "dyad"), dir).Run()
	if result.Status != 0 || result.Stderr != "" {
		t.Fatal(result)
	}
	var status struct{ Nodes []harness.Status }
	text, _ := os.ReadFile(dir + "/status")
	if err := json.Unmarshal(text, &status); err != nil || len(status.Nodes) != 3 {
		t.Fatalf("the status was %s", text)
	}
	for _, node := range status.Nodes {
		if harness.Alive(node.PID) {
			t.Errorf("the service of rank %s outlived the instance", node.Name)
		}
	}
}

func TestOnlyTheRuntimesMonitorHasLongTimers(t *testing.T) {
	harness.NeedRoot(t) // to see the timers of another process
	g := harness.Start(t, harness.Options{Catalog: harness.Flux, Mode: "tcp"})
	pass(t, g.Nodes[0], g.Nodes[1], "f")
	script := `cd /proc/$0/task; for thread in *; do [ "$(cat /proc/$thread/timerslack_ns)" = "$(cat /proc/self/timerslack_ns)" ] || echo long; done`
	if got := g.Nodes[0].Command("sh", "-c", script, fmt.Sprint(g.Nodes[0].PID())).OK(); got != "long\n" {
		t.Errorf("the threads with other timers than usual are %q", got)
	}
}
