package embedded

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"dyad/catalog/internal/leader"
	"dyad/dtl"
	"dyad/dtl/tcp"
)

// unshareLocks gives the next node locks of its own, as localflock does.
func unshareLocks(t *testing.T, dir string) {
	t.Helper()
	for _, name := range []string{"holder.lock", "holder.fcntl"} {
		must(t, os.RemoveAll(dir+"/dyad/"+name))
	}
}

func leads(c *Catalog) bool {
	leads, _ := c.Role()
	return leads
}

func TestOneLeaderWhereLocksAreLocal(t *testing.T) {
	dir := t.TempDir()
	first := join(t, dir)
	must(t, first.Append(t.Context(), "dyad", []byte("a")))
	unshareLocks(t, dir)
	second := join(t, dir)
	must(t, second.Append(t.Context(), "dyad", []byte("b")))
	if read(t, first, "a", "b"); leads(second) {
		t.Error("there are two leaders")
	}
	must(t, first.Close())
	read(t, second, "a", "b")
}

func TestOneOfManyClaimsWins(t *testing.T) {
	group, err := OpenGroup(t.TempDir(), true)
	must(t, err)
	var last leader.Term
	for round := range uint64(5) {
		won := make(chan leader.Term, 6)
		var claims errgroup.Group
		for i := range uint64(cap(won)) {
			claims.Go(func() error {
				next := leader.Term{ID: 10*round + i + 1}
				first, err := (&record{Group: group}).Claim(t.Context(), last, next)
				if first {
					won <- next
				}
				return err
			})
		}
		must(t, claims.Wait())
		if last, _ = (&record{Group: group}).Latest(t.Context()); len(won) != 1 || <-won != last {
			t.Fatalf("round %d did not go to %+v alone", round, last)
		}
	}
}

func TestALeaderTakenForDeadStepsDown(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	slow := join(t, dir)
	must(t, slow.Append(t.Context(), "dyad", []byte("a")))
	// The others cannot reach it, as if it were frozen.
	term := slow.readTerm(holderFile)
	term.Addr = "nowhere"
	silent, _ := json.Marshal(term)
	must(t, os.WriteFile(slow.path(holderFile), silent, 0o600))
	next := join(t, dir)
	must(t, next.Append(t.Context(), "dyad", []byte("b")))
	read(t, slow, "a", "b")
	for began := time.Now(); leads(slow); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("there are two leaders")
		}
	}
	if _, _, err := (&record{Group: slow.Group}).Open(t.Context(), term, "dyad", true, nil); err == nil {
		t.Error("a term that is over has replaced a log")
	}
	read(t, next, "a", "b")
}

func TestAHolderOfAnOlderReleaseIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := version1(t)
	group, err := OpenGroup(dir, false)
	must(t, err)
	held, err := group.lock()
	must(t, err)
	defer held.close()
	if _, err := Open(dir, tcp.Backend(), dtl.Config{}); err == nil || !strings.Contains(err.Error(), "older release") {
		t.Errorf("got %v", err)
	}
	if group, err = OpenGroup(dir, false); err != nil || group.identity.Version != 1 {
		t.Errorf("the directory became %+v, %v", group, err)
	}
}

func TestDamagedClaimsDoNotStopAStart(t *testing.T) {
	dir := version1(t)
	must(t, os.MkdirAll(dir+"/dyad/"+claimsDir, 0o700))
	must(t, os.WriteFile(fmt.Sprint(dir, "/dyad/", claimOn(leader.Term{})), []byte("{"), 0o600))
	must(t, os.RemoveAll(dir+"/dyad/"+holderFile))
	read(t, join(t, dir), "first", "second")
}
