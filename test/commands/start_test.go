package commands

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"dyad/test/harness"
)

func TestStartAndStop(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.New(t, harness.Options{Catalog: catalog, Nodes: 3})
		a, b, c := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		start := func() (pids []int) {
			for _, n := range g.Nodes {
				if n.Producer = g.Dir + "/new dir/" + n.Name; catalog == harness.Embedded || n == a {
					quiet(t, n.Dyad("start", "new dir/{node}/").In(g.Dir))
				}
				pids = append(pids, n.PID())
				equal(t, "the directory was made", exists(n.Producer), true)
			}
			return pids
		}
		quiet(t, a.Dyad("stop"))
		pids := start()
		if again := start(); slices.Contains(pids, 0) || !slices.Equal(pids, again) {
			t.Fatalf("the services were %v, and after a second start %v", pids, again)
		}
		contains(t, a.Dyad("start", "--here", "other").Run().Stderr, "running on this node already", a.Producer)

		publish(t, a, "f", "kept")
		quiet(t, b.Dyad("fetch", b.Producer+"/f"))
		quiet(t, c.Dyad("stop", "--here"))
		equal(t, "the nodes after stop --here", len(a.GroupStatus()), 2)

		waiter := b.Dyad("fetch", b.Producer+"/never").Start()
		awaitWaiter(t, b)
		quiet(t, a.Dyad("stop"))
		waiter.Fails("dyad: ", "never", "stopped")
		for _, pid := range pids {
			harness.Eventually(t, "the service has gone", func() bool { return !harness.Alive(pid) })
		}
		quiet(t, b.Dyad("stop"))
		quiet(t, b.Dyad("stop", "--here"))
		refused(t, a.Dyad("status"), "dyad start")
		for _, n := range []*harness.Node{a, b} {
			equal(t, "what is left", n.Command("ls", "-AI.dyad-local", n.Producer).OK()+read(t, n.Producer+"/f"), "f\nkept")
		}

		start()
		equal(t, "a file of the run before", c.Dyad("cat", c.Producer+"/f").OK(), "kept")
	})
}

func TestStartsThatRaceMakeOneService(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		n := harness.New(t, harness.Options{Catalog: catalog, Nodes: 1, Mode: "tcp"}).Nodes[0]
		var racers []*harness.Process
		for range 6 {
			racers = append(racers, n.StartCommand().Start())
		}
		for _, racer := range racers {
			equal(t, "a start", racer.Wait(), harness.Result{})
		}
		equal(t, "starts in the log", strings.Count(n.Log(), `"message":"started"`), 1)
	})
}

func TestTheDefaultGroupIsThisMachine(t *testing.T) {
	n := harness.New(t, harness.Options{Nodes: 1}).Nodes[0]
	n.Env = []string{"DYAD_GROUP=", "DYAD_NODE=", "DYAD_LISTEN="}
	t.Cleanup(func() { n.Dyad("stop").Run() })
	quiet(t, n.Dyad("start", "-m", "tcp", n.Producer))
	quiet(t, n.Dyad("start", "-m", "tcp", "second").With("DYAD_NODE=second"))
	publish(t, n, "f", "near")
	equal(t, "the file", n.Dyad("cat", "second/f").With("DYAD_NODE=second").OK(), "near")
	n.Name, _ = os.Hostname()
	equal(t, "bytes served by the node with the host's name", n.Status().BytesServed, 4)
}

func TestFluxWinsOverAGroupDirectory(t *testing.T) {
	g := harness.New(t, harness.Options{Catalog: harness.Flux})
	group := g.Dir + "/unused"
	quiet(t, g.Nodes[0].Dyad("start", "-m", "tcp", "{node}").With("DYAD_GROUP="+group, "DYAD_NODE=all"))
	equal(t, "the second node's process", g.Nodes[1].Status().PID, g.Nodes[1].PID())
	equal(t, "the group directory was made", exists(group), false)
}

func TestEveryFlagHasThreeSpellings(t *testing.T) {
	settings := [][3]string{
		{"producer_managed_path", "DYAD_PATH_PRODUCER", "p"}, {"consumer_managed_path", "DYAD_PATH_CONSUMER", "c/"},
		{"mode", "DYAD_DTL_MODE", "Tcp"}, {"debug", "DYAD_SYNC_DEBUG", "Yes"}, {"info_log", "DYAD_INFO_LOG", "info"},
		{"error_log", "DYAD_ERROR_LOG", "errors"}, {"listen", "DYAD_LISTEN", "lo"}, {"direction", "DYAD_DIRECTION", "PULL"},
		{"progress", "DYAD_PROGRESS", "Sleep"}, {"rail", "DYAD_RAIL", "lo"}, {"origin", "DYAD_PATH_ORIGIN", "origin"},
		{"capacity", "DYAD_CACHE_CAPACITY", "2GiB"}, {"checksum", "DYAD_CHECKSUM", "off"}, {"metrics", "DYAD_METRICS", "127.0.0.1:0"},
	}
	var underscores, dashes, variables []string
	for _, s := range settings {
		underscores = append(underscores, "--"+s[0]+"="+s[2])
		dashes = append(dashes, "--"+strings.ReplaceAll(s[0], "_", "-")+"="+s[2])
		variables = append(variables, s[1]+"= "+s[2]+" \r")
	}
	short := strings.Fields("-p p -c c -m TCP -d -i info -e errors --origin origin --metrics 127.0.0.1:0 --rail lo --rail lo")
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		n := harness.New(t, harness.Options{Catalog: catalog, Nodes: 1}).Nodes[0]
		for i, way := range []struct{ flags, env []string }{
			{underscores, nil}, {dashes, nil}, {nil, variables}, {short, []string{"DYAD_DTL_MODE=overruled", "DYAD_PATH_PRODUCER=x"}},
		} {
			n.Home = fmt.Sprintf("%s/%d", n.Producer, i)
			name := fmt.Sprint("f", i)
			write(t, n.Home+"/origin/"+name, "old")
			quiet(t, n.Dyad(append([]string{"start"}, way.flags...)...).With(way.env...))
			quiet(t, n.Dyad("fetch", "c/"+name))
			row := n.Status()
			equal(t, "the settings", fmt.Sprint(row.Fields["producer"], " ", row.Fields["consumer"], " ", row.DTL, " ", row.BytesFromOrigin),
				fmt.Sprintf("%s/p %[1]s/c tcp 3", n.Home))
			contains(t, fmt.Sprint(row.Fields["metrics"]), "127.0.0.1:")
			contains(t, read(t, n.Home+"/info_"+n.Name+".out"), `"level":"debug"`, `"node":"`+n.Name+`"`)
			equal(t, "the error log", read(t, n.Home+"/errors_"+n.Name+".err"), "")
			quiet(t, n.Dyad("stop"))
		}
	})
}

func TestBadStartsLeaveNoService(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.New(t, harness.Options{Catalog: catalog, Env: []string{"DYAD_DTL_MODE=tcp"}})
		n := g.Nodes[0]
		write(t, n.Home+"/file", "")
		for _, bad := range [][2]string{
			{"-m bogus d", `unknown mode "bogus"`}, {"-m tcp:x d", "unknown mode"}, {"-m auto,tcp d", "unknown mode"},
			{"--mode= d", "needs a value"}, {"--direction=up d", "pull, push"}, {"--progress=busy d", "sleep, spin"},
			{"--capacity=-1 d", "DYAD_CACHE_CAPACITY"}, {"--checksum=maybe d", "true, yes"}, {"--checksum false d", "--checksum=false"},
			{"--checksum false", "--checksum=false"},
			{"--listen=nonesuch d", "nonesuch"}, {"--rail=nonesuch d", "nonesuch"}, {"--metrics=nonesuch d", "nonesuch"},
			{"--origin=absent d", "--origin"}, {"--origin=. d", "overlaps"}, {"-i absent/log d", "absent/log"},
			{"file/d", "not a directory"}, {"file", "file"}, {"d e", "dyad start --help"}, {"--bogus d", "dyad start --help"},
		} {
			refused(t, n.Dyad(strings.Fields("start "+bad[0])...), bad[1])
			if n.PID() != 0 || g.Nodes[1].PID() != 0 {
				t.Fatalf("start %s left a service running", bad[0])
			}
		}
		refused(t, n.Dyad("start", " "), "empty")
		refused(t, n.Dyad("start", "d").With("DYAD_NODE=a/b"), "DYAD_NODE")
		quiet(t, n.Dyad("start", "d"))
		refused(t, n.Dyad("start", "-m", "ucx", "d"), "ucx", "tcp")
	})
}

func TestWithNoService(t *testing.T) {
	n := harness.New(t, harness.Options{Nodes: 1}).Nodes[0]
	for _, line := range []string{"run true", "publish f", "fetch f", "cat f", "ls", "seal .", "status", "status --json"} {
		refused(t, n.Dyad(strings.Fields(line)...), "dyad start")
	}
	refused(t, n.Dyad("start", "-m", "flux_rpc", "d"), "flux_rpc", "Flux instance")
}
