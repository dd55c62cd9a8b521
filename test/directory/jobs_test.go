package directory

import (
	"testing"

	"dyad/test/harness"
)

func TestNodesMustAgreeOnPosix(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.New(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		a.StartCommand().With("DYAD_POSIX=yes").OK()
		b.StartCommand().Fails("node " + a.Name + " was started with --posix")
		a.StartCommand().With("DYAD_POSIX=no").Fails("is running", "--posix")
		a.Stop()
		b.Start()
		a.StartCommand().With("DYAD_POSIX=yes").Fails("node " + b.Name + " was started without --posix")
	})
}

func TestWhatWasRemovedOrReplacedNeverComesBack(t *testing.T) {
	inEachMode(t, func(t *testing.T, g *harness.Group, posix bool) {
		a, b := g.Nodes[0], g.Nodes[1]
		shell(a, "echo old > removed; echo old > replaced; mkdir tree; echo kept > tree/f; echo old > others").OK()
		a.Stop()
		shell(b, "echo new > removed; rm removed; echo new > replaced; mv tree moved").OK()
		if posix {
			shell(b, "rm others").OK()
		}
		b.Dyad("stop").OK()
		a.Start()
		want := map[bool]string{false: "moved\nothers\n", true: "moved\n"}[posix]
		shell(a, "ls | grep -v replaced").Start().Prints(want)
		if got := shell(a, "cat replaced").With("DYAD_TIMEOUT=0.3").Run(); got.Stdout != "" {
			t.Errorf("before its owner is back, the replaced file gave %v", got)
		}
		b.Start()
		shell(b, "cat moved/f; ls").Start().Prints("kept\n" + want + "replaced\n")
		shell(a, "cat replaced").Start().Prints("new\n")
	})
}

func TestTheNextJobGetsNoOldCopy(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		first := harness.Start(t, harness.Options{Catalog: catalog})
		shell(first.Nodes[0], "echo 42 > result.txt; echo same > same.txt").OK()
		shell(first.Nodes[1], "cat result.txt same.txt").Start().Prints("42\nsame\n")
		first.Nodes[0].Dyad("stop").OK()

		second := harness.Start(t, harness.Options{Catalog: catalog, Configure: func(n *harness.Node) {
			n.Producer, n.Consumer = first.Nodes[n.Rank].Producer, first.Nodes[n.Rank].Consumer
		}})
		a, b := second.Nodes[0], second.Nodes[1]
		shell(b, "ls -A").Start().Prints("")
		reader := shell(b, "cat result.txt").Start()
		harness.Eventually(t, "the reader waits", func() bool { return b.Status().Fields["waiters"] == 1.0 })
		shell(a, "echo 43 > result.txt; echo same > same.txt").OK()
		reader.Prints("43\n")
		shell(b, "cat *").Start().Prints("43\nsame\n")
		if fetched := b.Status().BytesFetched; fetched != int64(len("43\n")) {
			t.Errorf("%d bytes were fetched, though one copy had the right checksum", fetched)
		}
	})
}
