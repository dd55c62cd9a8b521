package transports_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

// holdings counts a process's descriptors and the shared memory that it has mapped.
func holdings(t *testing.T, pid int) int {
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		t.Fatal(err)
	}
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		t.Fatal(err)
	}
	return len(descriptors) + strings.Count(string(maps), "/SYSV") + strings.Count(string(maps), "/dev/shm/")
}

// A node that only serves never reads its caller's card, and so learns of a
// restart in another way than one that fetches.
func TestNothingIsKeptForARestartedPeer(t *testing.T) {
	const restarts = 6
	test := func(t *testing.T, options harness.Options) {
		for _, role := range []string{"owner", "consumer"} {
			t.Run(role, func(t *testing.T) {
				t.Parallel()
				g := harness.Start(t, options)
				steady, restarted := g.Nodes[0], g.Nodes[1]
				owner, consumer := steady, restarted
				if role == "consumer" {
					owner, consumer = restarted, steady
				}
				fetch := func(i int) {
					name := string(rune('a' + i))
					consumer.Consume(name, owner.Produce(name, 100_000, byte(i)))
				}
				fetch(0)
				// UCX maps its own queue when it first checks it, after half a second.
				time.Sleep(time.Second)
				before := holdings(t, steady.PID())
				for i := range restarts {
					restarted.Restart()
					fetch(1 + i)
				}
				harness.Eventually(t, fmt.Sprintf("the node is back near its %d descriptors and mappings", before), func() bool {
					return holdings(t, steady.PID()) <= before+restarts/2
				})
			})
		}
	}
	t.Parallel()
	t.Run("own choice", func(t *testing.T) {
		// Mercury frees nothing over na+sm until its instance is replaced, which dtl/margo tests.
		harness.EachMode(t, []string{"tcp", "ucx", "margo:ofi+tcp", "flux_rpc"}, test)
	})
	t.Run("UCX_TLS=tcp", func(t *testing.T) {
		t.Parallel()
		test(t, harness.Options{Mode: "ucx", Env: []string{"UCX_TLS=tcp"}})
	})
}
