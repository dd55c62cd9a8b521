// Package dtltest is the one suite of tests and benchmarks for every
// transport. A back end joins with
//
//	func TestSuite(t *testing.T)      { dtltest.Run(t, Backend(), dtl.Config{}) }
//	func BenchmarkSuite(b *testing.B) { dtltest.Benchmark(b, Backend(), dtl.Config{}) }
//
// The suite sets the Config's Handler and Timeout. Peers that die or freeze
// are child processes: the test binary runs the calling test again, with the
// same environment, and there Run serves instead of testing. A test whose
// set-up must happen only once asks InPeer.
//
// A Transport with a method Held() int reports through it how many buffers,
// handles and streams are in use, and the suite checks that none stays so.
package dtltest

import (
	"os"
	"slices"
	"testing"
	"time"

	"dyad/dtl"

	"go.uber.org/goleak"
)

const (
	// longTimeout is for cases in which no deadline should pass.
	longTimeout = 60 * time.Second
	// hang is how long anything may take on a loaded machine.
	hang = 30 * time.Second
)

// shortTimeout is for cases that wait for a deadline. An emulated device may
// take longer than that to connect, so DYAD_TEST_DEADLINE can raise it.
var shortTimeout = func() time.Duration {
	named, _ := time.ParseDuration(os.Getenv("DYAD_TEST_DEADLINE"))
	return max(named, time.Second)
}()

// Run tests a back end in one configuration. With -short it makes fewer
// fetches in the test for leaks.
func Run(t *testing.T, backend dtl.Backend, config dtl.Config) { run(t, backend, config, false) }

func run(t *testing.T, backend dtl.Backend, config dtl.Config, brief bool) {
	if InPeer() {
		servePeer(backend, config)
	}
	s := newSuite(t, backend, config, t.TempDir())
	s.brief = brief
	goroutines := goleak.IgnoreCurrent()
	for _, c := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"Sizes", s.sizes},
		{"Ranges", s.ranges},
		{"Heads", s.heads},
		{"Requests", s.requests},
		{"Concurrent", s.concurrent},
		{"BothWays", s.bothWays},
		{"Refusal", s.refusal},
		{"BadAddress", s.badAddress},
		{"ShrunkFile", s.shrunkFile},
		{"Cancel", s.cancel},
		{"FailingDst", s.failingDst},
		{"StalledDst", s.stalledDst},
		{"SlowDst", s.slowDst},
		{"SlowDisk", s.slowDisk},
		{"SlowHandler", s.slowHandler},
		{"CloseConsumer", s.closeConsumer},
		{"CloseOwner", s.closeOwner},
		{"OwnerFails", s.ownerFails},
		{"ConsumerFails", s.consumerFails},
		{"KilledAtFullSpeed", s.killedAtFullSpeed},
		{"Flat", s.flat},
		{"Idle", s.idle},
		{"Reopen", s.reopen},
	} {
		if !brief || !slices.Contains([]string{"Cancel", "SlowDst", "SlowDisk", "CloseConsumer", "CloseOwner", "KilledAtFullSpeed", "Flat"}, c.name) {
			t.Run(c.name, c.run)
		}
	}
	eventually(t, func() error { return goleak.Find(goroutines) })
}

// eventually fails the test unless check comes to return nil.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(hang); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

// await receives from c, or fails the test.
func await[T any](t testing.TB, what string, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(hang):
		t.Fatalf("still waiting for %s after %v", what, hang)
		panic("unreachable")
	}
}

// background runs f and delivers its result.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}
