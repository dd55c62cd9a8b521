package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"dyad/test/harness"
)

// newOrigin has a program whose library the loader finds through a link, and data of several sizes. It returns their size.
func newOrigin(t *testing.T) (origin string, size int64) {
	origin = t.TempDir()
	harness.Command(t, "bash", "-ec", `mkdir -p bin lib data/deep
		echo 'int answer(void) { return 42; }' | cc -xc -shared -fPIC -Wl,-soname,libanswer.so.3 -o lib/libanswer.so.3.1 -
		ln -s libanswer.so.3.1 lib/libanswer.so.3; ln -s lib lib64
		echo 'int answer(void), printf(const char *, ...); int main(void) { printf("%d\n", answer()); }' |
			cc -o bin/answer -xc - -xnone lib/libanswer.so.3 -Wl,-rpath,'$ORIGIN/../lib64'
		cp /bin/dash bin/interpreter`).In(origin).OK()
	for i, length := range []int{100, 5000, 70_000, 900_000, 3*mib + 1, 9 * mib} {
		must(t, os.WriteFile(fmt.Sprint(origin, "/data/deep/f", i), randomBytes(length, byte(i)), 0o644))
	}
	must(t, filepath.Walk(origin, func(_ string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return err
	}))
	return origin, size
}

const useAll = `bin/answer; bin/interpreter -c 'echo runs'; test ! -e lib/absent; test ! -e data/deep/absent/f
	find . -type f | sort | xargs cksum; find . -type l -printf '%p %l\n' | sort; stat -c '%s %a %Y' data/deep/*`

func TestASecondNodeNeverCallsTheOrigin(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		origin, size := newOrigin(t)
		want := harness.Command(t, "bash", "-c", useAll).In(origin).OK()
		g := start(t, harness.Options{Catalog: catalog, Nodes: 3, Flags: []string{"--origin", origin}})
		shell(g.Nodes[1], useAll).Start().Prints(want)
		must(t, os.Rename(origin, origin+".away"))
		shell(g.Nodes[2], useAll).Start().Prints(want)
		// A link takes no room.
		if cached := g.Nodes[2].Status().Count("bytes_cached"); cached > size+100 {
			t.Errorf("%d bytes are cached of %d", cached, size)
		}
		a := g.Nodes[0]
		expect(t, a.Preloaded("sh", "-c", `cd "$0"; ls data/deep | wc -l; readlink lib64 lib64/libanswer.so.3; test ! -e lib/absent`, a.Consumer), "6\nlib\nlibanswer.so.3.1")
	})
}

func TestSixteenNodesReadTheOriginOnce(t *testing.T) {
	origin, size := newOrigin(t)
	want := harness.Command(t, "bash", "-c", useAll).In(origin).OK()
	g := start(t, harness.Options{Nodes: 16, Mode: "tcp", Flags: []string{"--origin", origin}})
	var programs []*harness.Process
	for _, n := range g.Nodes {
		programs = append(programs, shell(n, useAll).Start())
	}
	for _, p := range programs {
		p.Prints(want)
	}
	var read, listings int64
	for _, row := range g.Nodes[0].GroupStatus() {
		if read, listings = read+row.BytesFromOrigin, listings+row.Count("origin_listings"); row.BytesServed > 4*size {
			t.Errorf("node %s has sent %d bytes, and one copy is %d", row.Name, row.BytesServed, size)
		}
	}
	if read != size || listings != 5 {
		t.Errorf("%d bytes of %d were read at the origin, and its 5 directories listed %d times", read, size, listings)
	}
}

func TestWhatIsWrittenShadowsTheOrigin(t *testing.T) {
	origin, _ := newOrigin(t)
	a, b := pair(t, "--origin", origin)
	expect(t, shell(b, "stat -c %s data/deep/f0 data/deep/f1; ls data"), "100\n5000\ndeep")
	shell(a, "echo new > data/deep/f0; echo more >> data/deep/f1; echo added > data/added").OK()
	expect(t, shell(b, "stat -c %s data/deep/f0 data/deep/f1; ls data"), "4\n5005\nadded\ndeep")
	for _, change := range []string{"rm data/deep/f2", "rm lib64", "mv data other"} {
		shell(b, change).Fails("Read-only file system", "origin, which is never written")
	}
	a.Preloaded("sh", "-c", `echo text > "$0/bin"`, a.Producer).Fails("Is a directory")
	expect(t, harness.Command(t, "stat", "-c%s", origin+"/data/deep/f0"), "100")
}

func TestTheEnvironmentExample(t *testing.T) {
	harness.NeedFUSE(t)
	environment := harness.NeedEnvironment(t)
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		harness.NeedCatalog(t, catalog)
		// After timeout's SIGTERM the example stops its nodes, which the harness's SIGKILL would leave.
		args := []string{"timeout", "2m", harness.Source(t, "examples/environment/run.sh")}
		if catalog == harness.Flux {
			args = append(args, "--flux")
		}
		got := harness.Command(t, append(args, environment, harness.Path(t))...).Within(3 * time.Minute).OK()
		if solved := regexp.MustCompile(`x = \[2.0, 3.0\], by the Python in /.*/env/\d`).FindAllString(got, -1); len(solved) != 4 {
			t.Errorf("%d of 4 nodes have solved it:\n%s", len(solved), got)
		}
	})
}
