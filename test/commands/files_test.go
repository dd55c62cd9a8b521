package commands

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

func TestTreesByHand(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		a, b := startPair(t, catalog)
		for _, name := range []string{"a", "a.b", "a b", ".x", "-n", "雪", "\xff", "new\nline", "{node}", "deep/er/f", strings.Repeat("n", 255)} {
			write(t, a.Producer+"/tree/"+name, strings.Repeat(name, len(name)-1))
		}
		must(t, os.Symlink("deep/er/f", a.Producer+"/tree/link"))
		must(t, os.Chmod(a.Producer+"/tree/a.b", 0o751))
		write(t, a.Producer+"/unpublished", "")
		quiet(t, a.Dyad("publish", "data/tree/"))
		quiet(t, b.Dyad("fetch", "data"))
		describe := func(n *harness.Node) string {
			return n.Command("sh", "-c", `find data/tree -type f -printf '%p %m %T@ ' -exec cksum {} \; -o -type l -printf '%p %l\n' | sort`).OK()
		}
		equal(t, "the tree", describe(b), describe(a))
		equal(t, "an unpublished file came", exists(b.Consumer+"/unpublished"), false)

		moved := b.Status().BytesFetched
		quiet(t, a.Dyad("publish", "data/tree"))
		quiet(t, b.Dyad("fetch", "--", "-n", ".").In(b.Consumer+"/tree"))
		equal(t, "bytes moved when nothing changed", b.Status().BytesFetched, moved)
		publish(t, a, "tree/a", "changed")
		quiet(t, b.Dyad("fetch", "tree/a").With("DYAD_PATH_RELATIVE=on"))
		equal(t, "the new version", read(t, b.Consumer+"/tree/a"), "changed")
	})
}

func TestOneBadPathDoesNotStopTheOthers(t *testing.T) {
	g := harness.Start(t, harness.Options{Split: true, Mode: "tcp", Env: []string{"DYAD_TIMEOUT=0.1s"}})
	a, b := g.Nodes[0], g.Nodes[1]
	write(t, a.Producer+"/f", "good")
	write(t, a.Consumer+"/local", "")
	must(t, os.Symlink(write(t, a.Home+"/outside", ""), a.Producer+"/link"))
	for path, why := range map[string]string{"out/absent": "no such file", "outside": "managed", "in/local": "producer", "out/link": "leads out", "": "empty"} {
		refused(t, a.Dyad("publish", path, "out/f"), path, why)
	}
	for path, why := range map[string]string{"in/absent": "DYAD_TIMEOUT", "outside": "managed", "in/" + strings.Repeat("n", 256): "too long"} {
		refused(t, b.Dyad("fetch", path, "in/f"), path, why)
	}
	equal(t, "the good file", read(t, b.Consumer+"/f"), "good")
	refused(t, b.Dyad("fetch", "in/f/below"), "not a directory")
}

func TestFetchWaitsForANameOrASeal(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	fetch := b.Dyad("fetch", "data/d/late", "data/d/never").Start()
	awaitWaiter(t, b)
	publish(t, a, "d/late", "here")
	quiet(t, a.Dyad("seal", "data/d"))
	quiet(t, a.Dyad("seal", "data/d/"))
	fetch.Fails("never", "no such file")
	equal(t, "the late file", read(t, b.Consumer+"/d/late"), "here")
	refused(t, a.Dyad("seal", "data/d/late"), "not a directory")
	refused(t, a.Dyad("seal", "."), "managed")
}

func TestProgressShowsOnATerminal(t *testing.T) {
	script := harness.NeedProgram(t, "script")
	a, b := startPair(t, harness.Embedded)
	for i := range 20 {
		write(t, fmt.Sprint(b.Producer, "/d/", i), "some bytes")
	}
	quiet(t, b.Dyad("publish", "data/d"))
	// The bar shows only once a request has taken a moment.
	b.Signal(unix.SIGSTOP)
	fetch := a.Command(script, "-qec", "dyad fetch data/d", "/dev/null").Start()
	fetch.Await("fetching 0/20")
	b.Signal(unix.SIGCONT)
	fetch.OK()
}

func TestCatMovesOnlyTheRange(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	bytes := make([]byte, 3<<20+1)
	_, _ = io.ReadFull(rand.NewChaCha8([32]byte{}), bytes)
	content, moved := string(bytes), 0
	publish(t, a, "f", content)
	for flags, want := range map[string]string{
		"": content, "--offset 1M": content[1<<20:], "--length 1.5k": content[:1536], "--offset 3 --length 300001": content[3:300004],
		"--length 0": "", "--offset 3MiB --length 1G": content[3<<20:], "--offset 1T": "", "--offset 9223372036854775807 --length 5": "",
	} {
		if got := b.Dyad(strings.Fields("cat data/f " + flags)...).OK(); got != want {
			t.Errorf("cat %s gave %d bytes, and not the right %d", flags, len(got), len(want))
		}
		moved += len(want)
	}
	equal(t, "bytes moved", b.Status().BytesFetched, int64(moved))
	equal(t, "the file was fetched", exists(b.Consumer+"/f"), false)
	equal(t, "a closed pipe", b.Command("sh", "-c", "dyad cat data/f | head -c 2").Run(), harness.Result{Stdout: content[:2]})
	refused(t, b.Command("sh", "-c", "dyad cat data/f > /dev/full"), "no space")
	refused(t, b.Dyad("cat", "--offset=-1", "data/f"), "--offset", "-1")
	refused(t, b.Dyad("cat", "--length=some", "data/f"), "--length", "some")
	refused(t, b.Dyad("cat", "data"), "directory")
	refused(t, b.Dyad("cat", write(t, b.Home+"/outside", "x")), "managed")
}

func TestLsShowsTheCatalog(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	equal(t, "an empty catalog", strings.Join(strings.Fields(b.Dyad("ls", "--json").OK()), ""), `{"entries":[]}`)
	then := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	must(t, os.Chtimes(write(t, a.Producer+"/d/f", "12345"), then, then))
	must(t, os.Chmod(a.Producer+"/d/f", 0o640))
	must(t, os.Symlink("d/f", a.Producer+"/link"))
	quiet(t, a.Dyad("publish", "data"))
	write(t, b.Consumer+"/only-here", "")

	equal(t, "ls", b.Dyad("ls").OK(), "d\nlink\n")
	for _, path := range []string{"data/d", "data/d/f"} {
		equal(t, path, b.Dyad("ls", "-l", path).With("TZ=UTC").OK(), "-rw-r----- n0 5 2001-02-03 04:05:06 f\n")
	}
	var listing struct {
		Entries []struct{ Name, Type, Owner string }
	}
	must(t, json.Unmarshal([]byte(b.Dyad("ls", "--json").OK()), &listing))
	equal(t, "ls --json", fmt.Sprint(listing.Entries), "[{d directory } {link link n0}]")
	equal(t, "another namespace", b.Dyad("ls").With("DYAD_KVS_NAMESPACE=other").OK(), "")
	equal(t, "bytes moved", b.Status().BytesFetched, 0)
	refused(t, b.Dyad("ls", "data/absent"), "absent", "no such file")
	refused(t, b.Dyad("ls", "."), "managed")
}
