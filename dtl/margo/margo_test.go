//go:build margo

package margo

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"dyad/dtl"
	"dyad/dtl/dtltest"

	"golang.org/x/sys/unix"
)

var tried = flag.String("protocols", "ofi+tcp,na+sm", "Mercury's protocols to run the suite on")

// networks passes the flag on to peers and variants in the environment.
func networks(t testing.TB) (list []dtltest.Network) {
	const variable = "DYAD_TEST_PROTOCOLS"
	t.Setenv(variable, cmp.Or(os.Getenv(variable), *tried))
	for protocol := range strings.SplitSeq(os.Getenv(variable), ",") {
		list = append(list, dtltest.Network{Name: protocol, Config: dtl.Config{Protocol: protocol}})
	}
	return list
}

func TestSuite(t *testing.T)      { dtltest.RunRMA(t, Backend(), networks(t)...) }
func BenchmarkSuite(b *testing.B) { dtltest.BenchmarkRMA(b, Backend(), networks(b)...) }

func TestDescribe(t *testing.T) {
	version, devices := Backend().Describe()
	if !strings.Contains(version, "Mercury 2.") || !slices.Contains(devices, "ofi+tcp/lo") || !slices.Contains(devices, "na+sm/shm") {
		t.Errorf("got Margo %s with %v", version, devices)
	}
}

func TestBadConfigNamesBothSides(t *testing.T) {
	for asked, config := range map[string]dtl.Config{"ofi+nosuch": {Protocol: "ofi+nosuch"}, "nosuch0": {Device: "nosuch0"}} {
		if _, err := Backend().Open(config); err == nil || !strings.Contains(err.Error(), asked) || !strings.Contains(err.Error(), "ofi+tcp/lo") {
			t.Errorf("%s: got %v", asked, err)
		}
	}
}

func TestListenAddress(t *testing.T) {
	for want, config := range map[string]dtl.Config{
		"ofi+tcp://127.0.0.1": {},
		"ofi+tcp://127.0.0.2": {Host: "127.0.0.2"},
		"ofi+tcp://lo":        {Device: "lo", Host: "127.0.0.2"},
		"ucx+all://127.0.0.1": {Protocol: "ucx+all"},
		"ofi+verbs":           {Protocol: "ofi+verbs", Host: "127.0.0.2", FastOnly: true},
		"ofi+cxi://cxi1":      {Protocol: "ofi+cxi://cxi1"},
		"na+sm":               {Protocol: "na+sm", Device: "lo"},
		"":                    {FastOnly: true},
	} {
		if got, err := listenAddress(config); got != want || (err != nil) != (want == "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestOpensOverWhatAKilledProcessLeft(t *testing.T) {
	// Mercury numbers a process's endpoints, and earlier tests have had some.
	for id := range 256 {
		dir := fmt.Sprintf("%s%d-%d", socketPrefix, os.Getpid(), id)
		if os.Mkdir(dir, 0o700) != nil {
			continue
		}
		t.Cleanup(func() { os.RemoveAll(dir) })
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err == nil {
			err = unix.Bind(fd, &unix.SockaddrUnix{Name: dir + "/sock"})
			unix.Close(fd)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	transport, err := Backend().Open(dtl.Config{Protocol: "na+sm"})
	if err != nil {
		t.Fatal(err)
	}
	transport.Close()
}
