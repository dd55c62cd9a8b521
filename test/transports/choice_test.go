package transports_test

import (
	"strings"
	"testing"

	"dyad/test/harness"
)

// carries requires a new file to reach the second node in the given mode.
func carries(t *testing.T, g *harness.Group, name string, size int64, mode string, env ...string) {
	t.Helper()
	owner, consumer := g.Nodes[0], g.Nodes[1]
	want := owner.Produce(name, size, 1)
	consumer.Checksum(name).With(env...).Start().Prints(want)
	if got := consumer.Status().DTL; got != mode {
		t.Errorf("%s came over %s, want %s", name, got, mode)
	}
}

func withModes(t *testing.T, modes ...string) harness.Options {
	for _, mode := range modes {
		harness.NeedMode(t, mode)
	}
	return harness.Options{Configure: func(n *harness.Node) { n.Flags = append(n.Flags, "--mode="+modes[n.Rank]) }}
}

func TestAutoTakesSharedMemoryForLargeFiles(t *testing.T) {
	t.Parallel()
	harness.NeedMode(t, "ucx")
	g := harness.Start(t, harness.Options{})
	carries(t, g, "small", 4096, "tcp")
	carries(t, g, "large", 64<<20, "ucx")
}

func TestAListGivesTheOrder(t *testing.T) {
	t.Parallel()
	for want, modes := range map[string][]string{
		"ucx":           {"tcp,ucx", "UCX, tcp"},
		"tcp":           {"tcp", "ucx,tcp"},
		"margo:ofi+tcp": {"auto", "Margo"},
	} {
		t.Run(want, func(t *testing.T) { carries(t, harness.Start(t, withModes(t, modes...)), "f", 1<<20, want) })
	}
}

func TestMargoTakesItsProtocolFromTheEnvironment(t *testing.T) {
	t.Parallel()
	carries(t, harness.Start(t, harness.Options{Mode: "margo", Env: []string{"DYAD_MARGO_PROTO=na+sm"}}), "f", 1<<20, "margo:na+sm")
}

func TestAProgramPicksItsMode(t *testing.T) {
	harness.EachMode(t, []string{"auto", "tcp,ucx,margo"}, func(t *testing.T, options harness.Options) {
		harness.NeedMode(t, "ucx,margo")
		g := harness.Start(t, options)
		carries(t, g, "a", 1<<20, "margo:ofi+tcp", "DYAD_DTL_MODE=MARGO")
		carries(t, g, "b", 4096, "ucx", "DYAD_DTL_MODE=ucx")
		carries(t, g, "c", 1<<20, "tcp", "DYAD_DTL_MODE=tcp")
	})
}

func TestAProgramCannotPickWhatItsServiceLacks(t *testing.T) {
	t.Parallel()
	harness.NeedMode(t, "ucx")
	g := harness.Start(t, harness.Options{Mode: "tcp"})
	g.Nodes[0].Produce("f", 10, 1)
	g.Nodes[1].Checksum("f").With("DYAD_DTL_MODE=ucx").Fails("dyad:", "ucx", "tcp")
}

// apart leaves two nodes' UCX with no transport in common, through the user's
// own setting.
func apart(mode string) harness.Options {
	return harness.Options{Mode: mode, Configure: func(n *harness.Node) {
		n.Env = append(n.Env, "UCX_TLS="+[]string{"posix", "sysv"}[n.Rank])
	}}
}

func TestFallingBackIsLogged(t *testing.T) {
	harness.EachMode(t, []string{"auto", "ucx,tcp"}, func(t *testing.T, options harness.Options) {
		harness.NeedMode(t, "ucx")
		g := harness.Start(t, apart(options.Mode))
		carries(t, g, "f", 64<<20, "tcp")
		if log := g.Nodes[1].Log(); !strings.Contains(log, "mode ucx failed; falling back to tcp") {
			t.Errorf("the log does not say so:\n%s", log)
		}
	})
}

func TestAModeByNameNeverFallsBack(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, apart("ucx"))
	g.Nodes[0].Produce("f", 4<<20, 1)
	g.Nodes[1].Checksum("f").With("DYAD_TIMEOUT=2").Fails("dyad:", "over ucx")
	if result := g.Nodes[1].Dyad("doctor").Run(); result.Status == 0 || !strings.Contains(result.Stdout, "FAIL  node n0 over ucx") {
		t.Errorf("doctor misses it: %v", result)
	}
}

func TestNoModeInCommon(t *testing.T) {
	t.Parallel()
	for _, modes := range [][]string{{"tcp", "ucx"}, {"margo:na+sm", "margo:ofi+tcp"}} {
		t.Run(modes[1], func(t *testing.T) {
			g := harness.Start(t, withModes(t, modes...))
			g.Nodes[0].Produce("f", 10, 1)
			g.Nodes[1].Checksum("f").Fails("dyad:", modes[0], modes[1], "n0", "n1")
		})
	}
}

func TestBadSettingsFailAtStart(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ needs, flags, says string }{
		{"tcp", "--mode=pigeon", "pigeon tcp"},
		{"tcp", "--mode=flux_rpc", "flux_rpc Flux"},
		{"tcp", "--direction=sideways", "sideways pull push"},
		{"tcp", "--progress=dance", "dance sleep spin"},
		{"tcp", "--rail=nosuch0", "nosuch0 lo"},
		{"tcp", "--mode=tcp --rail=nosuch0", "nosuch0 lo"},
		{"ucx", "--mode=ucx --rail=nosuch0", "nosuch0 tcp/lo"},
		{"margo", "--mode=margo --rail=nosuch0", "nosuch0 ofi+tcp/lo"},
		{"margo", "--mode=margo:ofi+nosuch", "ofi+nosuch ofi+tcp/lo"},
	} {
		t.Run(c.flags, func(t *testing.T) {
			harness.NeedMode(t, c.needs)
			n := harness.New(t, harness.Options{Nodes: 1, Flags: strings.Fields(c.flags)}).Nodes[0]
			n.StartCommand().Fails(strings.Fields(c.says)...)
			if n.PID() != 0 {
				t.Error("a service runs")
			}
		})
	}
}

func TestDoctorMovesBytesFromEachNode(t *testing.T) {
	harness.EachMode(t, allModes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		if report := g.Nodes[1].Dyad("doctor").OK(); !strings.Contains(report, "ok    node "+g.Nodes[0].Name+" over "+options.Mode) {
			t.Errorf("no transfer in:\n%s", report)
		}
	})
}
