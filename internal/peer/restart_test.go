package peer

import (
	"context"
	"testing"

	"dyad/dtl"
	"dyad/dtl/tcp"
	"dyad/internal/settings"
)

// testRestarts requires calls to reach a peer's new run. The transports' timeout
// is an hour, so a call that waited for it would hang the test.
func testRestarts(t *testing.T, mode string, backend dtl.Backend) {
	config := func(roster Roster, node string) Config {
		c := nodeConfig(roster, node)
		c.Backends, c.Modes = append(c.Backends, backend), settings.Modes{mode}
		return c
	}
	t.Run("the old run has ended", func(t *testing.T) {
		roster := newRoster(t)
		r := startNode(t, config(roster, "n"))
		for range 2 {
			owner := startNode(t, config(roster, "owner"))
			_, err := callOver(t.Context(), r, "owner", Request{Op: Check})
			mustDo(t, err)
			owner.Close()
		}
	})
	t.Run("the old run took the call", func(t *testing.T) {
		roster, taken := newRoster(t), make(chan struct{}, 1)
		silent := config(roster, "owner")
		silent.Transport.Handler = func(ctx context.Context, _ []byte, _ *dtl.Reply) error {
			taken <- struct{}{}
			<-ctx.Done()
			return ctx.Err()
		}
		r := startNode(t, config(roster, "n"))
		startNode(t, silent)
		done := make(chan error, 1)
		go func() {
			_, err := callOver(t.Context(), r, "owner", Request{Op: Check})
			done <- err
		}()
		select {
		case <-taken:
		case err := <-done:
			t.Fatalf("the call did not arrive: %v", err)
		}
		startNode(t, config(roster, "owner"))
		mustDo(t, <-done)
	})
}

func TestRestartsOverTCP(t *testing.T) { testRestarts(t, settings.TCP, tcp.Backend()) }
