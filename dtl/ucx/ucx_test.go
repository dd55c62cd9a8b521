//go:build ucx

package ucx

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"dyad/dtl"
	"dyad/dtl/dtltest"
	"dyad/dtl/internal/rma"
	"dyad/dtl/rdma"
)

var networks = []dtltest.Network{
	{Name: "shm", Config: dtl.Config{FastOnly: true}},
	{Name: "tcp", Env: map[string]string{"UCX_TLS": "tcp"}},
}

func TestSuite(t *testing.T)      { dtltest.RunRMA(t, Backend(), networks...) }
func BenchmarkSuite(b *testing.B) { dtltest.BenchmarkRMA(b, Backend(), networks...) }

func TestSuiteOverRDMA(t *testing.T) {
	ports, _ := rdma.Ports()
	if len(ports) == 0 {
		t.Skip("this machine has no RDMA port; test/rigs/guest.sh makes one that has")
	}
	dtltest.RunRMA(t, Backend(), dtltest.Network{Name: "verbs", Config: dtl.Config{Device: ports[0], FastOnly: true, NoSharedMemory: true}})
}

func mustOpen(t *testing.T, config dtl.Config) dtl.Transport {
	t.Helper()
	config.Handler = func(_ context.Context, request []byte, reply *dtl.Reply) error {
		reply.Head = append(reply.Head, request...)
		return nil
	}
	transport, err := Backend().Open(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { transport.Close() })
	return transport
}

func TestDescribe(t *testing.T) {
	version, devices := Backend().Describe()
	if !strings.HasPrefix(version, "1.") || !slices.Contains(devices, "tcp/lo") || !slices.Contains(devices, "posix/memory") {
		t.Errorf("got UCX %s with %v", version, devices)
	}
	t.Log(version, devices)
}

func TestBadConfigNamesBothSides(t *testing.T) {
	for _, c := range []struct {
		config     dtl.Config
		asked, has string
	}{
		{dtl.Config{Device: "nosuch0"}, "nosuch0", "tcp/lo"},
		{dtl.Config{Host: "no.such.host"}, "no.such.host", "127.0.0.1"},
		{dtl.Config{Direction: "sideways"}, "sideways", "pull"},
	} {
		if _, err := Backend().Open(c.config); err == nil || !strings.Contains(err.Error(), c.asked) || !strings.Contains(err.Error(), c.has) {
			t.Errorf("%s: got %v", c.asked, err)
		}
	}
}

func TestAnErrorQuotesUCX(t *testing.T) {
	t.Setenv("UCX_TCP_MAX_POLL", "many")
	if _, err := Backend().Open(dtl.Config{}); err == nil || !strings.Contains(err.Error(), "MAX_POLL") {
		t.Errorf("got %v", err)
	}
}

func TestUsersSettingsWin(t *testing.T) {
	t.Setenv("UCX_NET_DEVICES", "lo")
	t.Setenv("UCX_TCP_TX_SEG_SIZE", "16k")
	for _, s := range settings([]device{{"rc_verbs", "mlx5_0:1", true}}, false) {
		if s.name == "NET_DEVICES" || strings.HasSuffix(s.name, "SEG_SIZE") {
			t.Errorf("%s would be set to %s", s.name, s.value)
		}
	}
}

func TestNetworkDevices(t *testing.T) {
	devices := []device{{"posix", "memory", false}, {"tcp", "lo", true}, {"tcp", "ib0", true},
		{"rc_verbs", "mlx5_0:1", true}, {"ud_verbs", "mlx5_0:1", true}, {"rc_verbs", "mlx5_10:1", true}}
	for want, config := range map[string]dtl.Config{
		"lo":                        {},
		"":                          {FastOnly: true},
		"ib0":                       {Device: "ib0"},
		"mlx5_0:1":                  {Device: "mlx5_0"},
		"mlx5_0:1,mlx5_10:1":        {Host: "0.0.0.0", FastOnly: true},
		"lo,ib0,mlx5_0:1,mlx5_10:1": {Host: "0.0.0.0"},
	} {
		if got, err := networkDevices(config, devices); err != nil || strings.Join(deviceNames(got), ",") != want {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}

// A rail for `auto` must work, and open no TCP socket for strangers to reach.
func TestFastOnlyOpensNoPort(t *testing.T) {
	before := tcpSockets(t)
	a, b := mustOpen(t, dtl.Config{FastOnly: true}), mustOpen(t, dtl.Config{FastOnly: true})
	if err := a.Fetch(t.Context(), b.Addr(), nil, io.Discard); err != nil {
		t.Fatal(err)
	}
	if after := tcpSockets(t); after != before {
		t.Errorf("%d TCP sockets were opened", after-before)
	}
	if mustOpen(t, dtl.Config{}); tcpSockets(t) == before {
		t.Error("the test cannot see a listener")
	}
}

func tcpSockets(t *testing.T) (count int) {
	table, err := os.ReadFile("/proc/self/net/tcp")
	if err != nil {
		t.Fatal(err)
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name())
		if inode, ok := strings.CutPrefix(target, "socket:["); ok && strings.Contains(string(table), " "+strings.TrimSuffix(inode, "]")+" ") {
			count++
		}
	}
	return count
}

func TestSharedMemoryStaysInItsPlace(t *testing.T) {
	for _, fastOnly := range []bool{false, true} {
		config := dtl.Config{FastOnly: fastOnly, Timeout: time.Minute}
		a, b := mustOpen(t, config), mustOpen(t, config)
		elsewhere, err := parseAddress(b.Addr())
		if err != nil {
			t.Fatal(err)
		}
		elsewhere.place++
		if err := a.Fetch(t.Context(), elsewhere.String(), nil, io.Discard); (err != nil) != fastOnly {
			t.Errorf("FastOnly %v: got %v", fastOnly, err)
		}
	}
}

func TestLongAnswersReachAPeerThatRedialled(t *testing.T) {
	config := dtl.Config{FastOnly: true}
	consumer, owner := mustOpen(t, config), mustOpen(t, config)
	long := bytes.Repeat([]byte("dyad"), 10_000)
	for round := range 5 {
		var got bytes.Buffer
		if err := consumer.Fetch(t.Context(), owner.Addr(), long, &got); err != nil || !bytes.Equal(got.Bytes(), long) {
			t.Fatalf("round %d: %d bytes, %v", round, got.Len(), err)
		}
		fabricOf(consumer).links.Forget(owner.Addr(), func(*link) bool { return true })
	}
}

func fabricOf(t dtl.Transport) *fabric { return t.(*transport).current.Load().fabric }

func TestLanesAreToldApart(t *testing.T) {
	for tls, want := range map[string]bool{"all": false, "sm": false, "tcp": true} {
		t.Setenv("UCX_TLS", tls)
		a, b := mustOpen(t, dtl.Config{}), mustOpen(t, dtl.Config{})
		p, err := fabricOf(a).links.Acquire(b.Addr())
		if err != nil {
			t.Fatal(err)
		}
		if p.Endpoint.tcp != want {
			t.Errorf("UCX_TLS=%s: only TCP is %v", tls, !want)
		}
		fabricOf(a).links.Release(p, false)
	}
}

func TestADeafWorkerIsReplaced(t *testing.T) {
	moved := make(chan struct{})
	owner := mustOpen(t, dtl.Config{FastOnly: true, Moved: func() { close(moved) }})
	fabricOf(owner).wakeup.Close() // it now takes nothing from its queue
	select {
	case <-moved:
	case <-time.After(time.Minute):
		t.Fatal("the worker stays")
	}
	if err := mustOpen(t, dtl.Config{FastOnly: true}).Fetch(t.Context(), owner.Addr(), nil, io.Discard); err != nil {
		t.Error(err)
	}
}

func TestRetiredBuffersStayWritable(t *testing.T) {
	f, err := open(dtl.Config{}, rma.Inbound.Drop)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	seen := map[*byte]bool{}
	for range 2 * maxRetired {
		b, err := f.Register(1 << 20)
		if err != nil {
			t.Fatal(err)
		}
		seen[&b.(*buffer).HostMemory[0]] = true
		b.Retire()
	}
	if len(seen) != 2*maxRetired || len(f.retired) != maxRetired {
		t.Fatalf("%d addresses for %d buffers, and %d are registered", len(seen), 2*maxRetired, len(f.retired))
	}
	for first := range seen {
		*first = 1
	}
}

// Go turns this signal into a panic only if UCX has let go of it.
func TestNilDereferenceIsAPanic(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	var missing *int
	t.Log(*missing)
}

func FuzzAddress(f *testing.F) {
	f.Add(address{7, []byte("all"), []byte("net")}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if a, err := parseAddress(text); err == nil {
			if again, err := parseAddress(a.String()); err != nil || again.String() != a.String() || len(a.everywhere) == 0 || len(a.network) == 0 {
				t.Errorf("%q does not survive: %v", text, err)
			}
		}
	})
}

func FuzzFrame(f *testing.F) {
	f.Add(append((&frame{kindWrite, 1, 2, 3, 4, 5, []byte("sender"), nil}).appendHead(nil), "message"...))
	f.Fuzz(func(t *testing.T, p []byte) {
		if m := parseFrame(p); m.kind != 0 && !bytes.Equal(append(m.appendHead(nil), m.message...), p) {
			t.Errorf("%x does not survive", p)
		}
	})
}
