package embedded

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"dyad/dtl"
	"dyad/dtl/tcp"
)

// unshareLocks gives the next node locks of its own, as localflock does.
func unshareLocks(t *testing.T, dir string) {
	t.Helper()
	_, err := OpenGroup(dir, true)
	must(t, err)
	for _, name := range []string{"holder.lock", "holder.fcntl"} {
		must(t, os.RemoveAll(dir+"/dyad/"+name))
	}
}

func holds(c *Catalog) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.holder != nil
}

func TestOneHolderWhereLocksAreLocal(t *testing.T) {
	dir := t.TempDir()
	first := join(t, dir)
	must(t, first.Append(t.Context(), "dyad", []byte("a")))
	unshareLocks(t, dir)
	var log bytes.Buffer
	second, err := Open(dir, tcp.Backend(), dtl.Config{Log: zerolog.New(zerolog.SyncWriter(&log))})
	must(t, err)
	must(t, second.Append(t.Context(), "dyad", []byte("b")))
	read(t, first, "a", "b")
	must(t, first.Close())
	read(t, second, "a", "b")
	must(t, second.Close())
	if strings.Count(log.String(), "are not shared") != 1 {
		t.Errorf("the log is %s", &log)
	}
}

func TestOneOfManyWithLocksSucceedsADeadHolder(t *testing.T) {
	dir := t.TempDir()
	for round := range 5 {
		first := join(t, dir)
		var nodes []*Catalog
		for range 6 {
			nodes = append(nodes, join(t, dir))
		}
		must(t, first.Close())
		var takeovers errgroup.Group
		for _, c := range nodes {
			takeovers.Go(func() error { return c.takeOver(locks{}) })
		}
		must(t, takeovers.Wait())
		holders := 0
		for _, c := range nodes {
			if holds(c) {
				holders++
			}
			if c.known != nodes[0].known {
				t.Errorf("round %d: one node follows %v, another %v", round, c.known, nodes[0].known)
			}
		}
		if holders != 1 {
			t.Errorf("round %d: %d holders", round, holders)
		}
		for _, c := range nodes {
			must(t, c.Close())
		}
	}
}

func TestAHolderTakenForDeadStepsDown(t *testing.T) {
	dir := t.TempDir()
	slow := join(t, dir)
	must(t, slow.Append(t.Context(), "dyad", []byte("a")))
	// The others cannot reach it, as if it were frozen.
	silent, _ := json.Marshal(address{Addr: "nowhere", Epoch: slow.known.Epoch})
	must(t, os.WriteFile(dir+"/dyad/"+holderFile, silent, 0o600))
	unshareLocks(t, dir)
	next := join(t, dir)
	must(t, next.Append(t.Context(), "dyad", []byte("b")))
	for began := time.Now(); holds(slow); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatal("there are two holders")
		}
	}
	read(t, slow, "a", "b")
}

func TestDamagedClaimsDoNotStopAStart(t *testing.T) {
	dir := version1(t)
	must(t, os.MkdirAll(dir+"/dyad/"+claimsDir, 0o700))
	must(t, os.WriteFile(fmt.Sprint(dir, "/dyad/", claimOn(address{})), []byte("{"), 0o600))
	must(t, os.RemoveAll(dir+"/dyad/"+holderFile))
	read(t, join(t, dir), "first", "second")
}
