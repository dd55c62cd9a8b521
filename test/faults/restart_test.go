package faults

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestAServiceIsKilledDuringAFetch(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		g := harness.Start(t, options)
		a, b := g.Nodes[0], g.Nodes[1]
		for seed, victim := range []*harness.Node{a, b} {
			name := "killing-" + victim.Name
			ofA, ofB := a.Produce(name+".a", 100, 1), b.Produce(name+".b", 100, 2)
			want := a.Produce(name, largeSize, byte(seed))
			reader := freezeMidway(t, a, b, name)
			before := b.Status().BytesFetched
			if victim == b {
				before = 0
				b.Kill()
				a.Signal(unix.SIGCONT)
				b.Start()
			} else {
				a.Restart()
			}
			reader.Prints(want)
			if moved := b.Status().BytesFetched - before; moved > largeSize-16*mib {
				t.Errorf("with node %s killed, the fetch did not resume: %d more bytes moved", victim.Name, moved)
			}
			b.Consume(name+".a", ofA)
			a.Consume(name+".b", ofB)
			leavesNothing(t, b)
		}
	})
}

func TestTheOwnerIsGoneForGood(t *testing.T) {
	harness.EachMode(t, modes, func(t *testing.T, options harness.Options) {
		options.Nodes = 3
		g := harness.Start(t, options)
		owner, holder, reader := g.Nodes[0], g.Nodes[1], g.Nodes[2]
		small, large := owner.Produce("small", 100, 0), owner.Produce("large", 5*mib, 1)
		owner.Produce("lost", 100, 2)
		holder.Consume("small", small)
		holder.Consume("large", large)
		if g.Catalog == harness.Flux {
			owner.Signal(unix.SIGSTOP) // the module would replace one that was killed
		} else {
			owner.Kill()
		}
		lost := reader.Checksum("lost").Start()
		reader.Consume("small", small)
		reader.Consume("large", large)
		holder.Consume("large", large)
		lost.Fails("dyad: ", "/lost", "node "+owner.Name, "no other node has a copy")
	})
}

func TestStartAfterStopFindsEverything(t *testing.T) {
	t.Parallel()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.Start(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		copied, kept := a.Produce("copied", 100, 0), a.Produce("kept", mib, 1)
		b.Consume("copied", copied)
		a.Produce("removed", 100, 2)
		a.Preloaded("rm", a.Producer+"/removed").OK()
		a.Preloaded("sh", "-c", `exec 3> "$0"; echo part >&3; kill -9 $$`, a.Producer+"/unfinished").Fails()
		a.Dyad("stop").OK()
		b.Start()
		a.Start()
		b.Dyad("ls", b.Consumer).Start().Prints("copied\nkept\n")
		b.Consume("copied", copied)
		b.Consume("kept", kept)
		if fetched, unfinished := b.Status().BytesFetched, a.Status().Count("unfinished_files"); fetched != mib || unfinished != 1 {
			t.Errorf("%d bytes were fetched and %d files are unfinished", fetched, unfinished)
		}
	})
}

func TestTheCatalogIsRebuiltFromTheLedgers(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	ofA, ofB := a.Produce("a", 100, 0), b.Produce("b", 100, 1)
	a.Kill()
	b.Kill()
	a.Command("rm", "-r", g.Dir+"/group/dyad/logs").OK()
	b.Start()
	a.Start()
	b.Consume("a", ofA)
	a.Consume("b", ofB)
}

func TestADamagedLedgerLosesOnlyTheDamagedPart(t *testing.T) {
	t.Parallel()
	g := harness.Start(t, harness.Options{})
	a, b := g.Nodes[0], g.Nodes[1]
	before := b.Produce("before", 100, 0)
	b.Produce("damaged", 100, 1)
	after := b.Produce("after", 100, 2)
	b.Kill()
	path := filepath.Join(b.StateDir, "ledger")
	ledger, err := os.ReadFile(path)
	must(t, err)
	ledger = append(bytes.ReplaceAll(ledger, []byte("damaged"), []byte("DAMAGED")), "a torn record"...)
	must(t, os.WriteFile(path, ledger, 0o600))
	b.Start()
	a.Consume("before", before)
	a.Consume("after", after)
	if lines := strings.Count(b.Log(), "damaged part of the ledger"); lines != 1 {
		t.Errorf("%d lines of the log tell of the damage", lines)
	}
	a.Consume("damaged", b.Produce("damaged", 100, 3))
}
