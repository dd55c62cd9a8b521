package programs

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"dyad/internal/local"
	"dyad/test/harness"
)

// publishNumbered makes files that differ in size, mode and time.
func publishNumbered(t testing.TB, node *harness.Node, dir string, count int) {
	must(t, os.MkdirAll(node.Producer+"/"+dir, 0o755))
	for i := range count {
		path := fmt.Sprintf("%s/%s/f%d", node.Producer, dir, i)
		must(t, os.WriteFile(path, make([]byte, 1+i%97), []os.FileMode{0o644, 0o600, 0o755}[i%3]))
		must(t, os.Chtimes(path, time.Time{}, time.Unix(int64(i-50)*100000, int64(i))))
	}
	node.Dyad("publish", node.Producer+"/"+dir).OK()
}

// startLogged starts a group whose second node logs every request.
func startLogged(t *testing.T, catalog harness.Catalog) (a, b *harness.Node) {
	g := harness.New(t, harness.Options{Catalog: catalog})
	a, b = g.Nodes[0], g.Nodes[1]
	a.Start()
	b.StartCommand().With("DYAD_SYNC_DEBUG=1").OK()
	return a, b
}

func requests(node *harness.Node, op local.Op) int {
	return strings.Count(node.Log(), fmt.Sprintf(`"op":%d,`, op))
}

func TestLongListingsTakeFewRequests(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		const count = 3000
		a, b := startLogged(t, catalog)
		publishNumbered(t, a, "d", count)
		b.Preloaded("sh", "-c", `cat "$0"/f1?? > /dev/null`, b.Consumer+"/d").OK()
		newPuppet(t, a).do(`put("d/f100", "newer than the copy"); symlink("f1", "d/link")`)
		fetched := b.Status().BytesFetched

		const scan = `import os, sys
for e in sorted([(e.name, (s := e.stat()).st_size, s.st_mode, s.st_mtime_ns, s.st_nlink, s.st_uid, s.st_gid, os.listxattr(e))
                 for e in os.scandir("d")]): print(e)`
		for _, args := range [][]string{
			{"sh", "-c", "ls -l --full-time d | grep ^-"},
			{"sh", "-c", "cd d; ls -lL --full-time | grep ^-"},
			{harness.NeedPython(t), "-ISc", scan},
		} {
			before := requests(b, local.OpStat)
			same(t, b.Preloaded(args...).In(b.Consumer).OK(), a.Command(args...).In(a.Producer).OK())
			if made := requests(b, local.OpStat) - before; made > count/3 {
				t.Errorf("%q made %d requests for %d files", args, made, count)
			}
		}
		if b.Status().BytesFetched != fetched {
			t.Error("a listing moved bytes")
		}

		listing := b.Dyad("ls", "--json", b.Consumer+"/d").OK()
		if made := requests(b, local.OpLocate); made == 0 || made > 5 {
			t.Errorf("dyad ls asked about %d names alone", made)
		}
		// A link's time does not travel.
		files := func(listing string) string { return listing[:strings.Index(listing, `"link"`)] }
		same(t, files(listing), files(a.Dyad("ls", "--json", a.Consumer+"/d").OK()))
		for _, name := range []string{"f0", "f100", "f101", "link"} {
			_, row, _ := strings.Cut(b.Dyad("ls", "--json", b.Consumer+"/d/"+name).OK(), "[")
			if row, _, _ = strings.Cut(row, "}"); !strings.Contains(listing, row) {
				t.Errorf("the listing lacks %s", row)
			}
		}
	})
}

func TestAListingSeesChangesMadeMeanwhile(t *testing.T) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		a, b := startLogged(t, catalog)
		publishNumbered(t, a, "d", 200)
		// The two take turns through pipes, far faster than a lease runs out.
		harness.Command(t, "mkfifo", a.Home+"/names", a.Home+"/done").OK()
		const change = `import os, sys
with open(sys.argv[1] + "/names") as names, open(sys.argv[1] + "/done", "wb", 0) as done:
    for name in names:
        with open("d/" + name.strip(), "w") as f: f.write(sys.argv[2])
        done.write(b".")`
		const list = `import os, sys
with open(sys.argv[1] + "/names", "wb", 0) as names, open(sys.argv[1] + "/done", "rb", 0) as done:
    for i, e in enumerate(os.scandir("d")):
        os.stat(e.path)
        if i % 60 == int(sys.argv[3]):
            names.write(e.name.encode() + b"\n"), done.read(1)
            print(os.stat(e.path).st_size == len(sys.argv[2]))`
		python := harness.NeedPython(t)
		for i, c := range []struct {
			name   string
			writer *harness.Node
			env    []string
		}{
			{"another node", a, nil},
			{"this node", b, nil},
			{"a consumer, who publishes nothing", b, []string{"DYAD_PATH_PRODUCER="}},
		} {
			text, before := strings.Repeat("x", 1000+i), requests(b, local.OpDescribe)
			writer := c.writer.Preloaded(python, "-ISc", change, a.Home, text).With(c.env...).In(c.writer.Consumer).Start()
			got := b.Preloaded(python, "-ISc", list, a.Home, text, fmt.Sprint(40+i)).In(b.Consumer).OK()
			writer.OK()
			if got != "True\nTrue\nTrue\n" || requests(b, local.OpDescribe) == before {
				t.Errorf("the listing had no window, or missed a rewrite by %s:\n%s", c.name, got)
			}
		}
	})
}

func TestAWindowAnswersOnlyForItsOwnFiles(t *testing.T) {
	a, b := startLogged(t, harness.Embedded)
	publishNumbered(t, a, "d", 200)
	publishNumbered(t, a, "twin", 200)
	newPuppet(t, a).do(`[put(f"other/f{i}", "x" * 500) for i in range(200)]`)
	p := newPuppet(t, b)
	p.is(`{stat("other/" + e.name).st_size for e in scandir("d") if e.stat()}`, "{500}")
	p.is(`len({s.st_ino for d in ("d", "twin") for s in [e.stat() for e in scandir(d)][20:]})`, "360")
	p.is(`{(chmod(e, 0o604), stat(e.path).st_mode & 0o777) for i, e in enumerate(scandir("d")) if e.stat() and i % 50 == 49}`, "{(None, 388)}")
	p.is(`{waitpid(fork() or _exit(stat(e.path).st_size != e.stat().st_size), 0)[1] for e in scandir("twin") if e.stat()}`, "{0}")
	if requests(b, local.OpDescribe) == 0 {
		t.Error("no listing had a window")
	}
}

// Some of these compare the inode of what they open with the one that they were told.
func TestDirectoriesOfManyFilesAreCopied(t *testing.T) {
	g := harness.Start(t, harness.Options{})
	for i, c := range []struct{ needs, copier string }{
		{"cp", `cp -r "$0" "$1"`},
		{"cp", `cp -a "$2" "$1" && rm "$1"/f?7 && cp -au "$0"/. "$1"`},
		{"tar", `mkdir "$1" && tar cf "$1.tar" -C "$0" . && tar xf "$1.tar" -C "$1" 2> /dev/null`},
		{"rsync", `rsync -a "$0"/ "$1"`},
		{"find", `mkdir "$1" && du -a "$0" > /dev/null && find "$0" -size +0 -type f -exec cp -t "$1" {} +`},
		{"sh", harness.NeedPython(t) + ` -ISc 'import shutil, sys; shutil.copytree(*sys.argv[1:3])' "$0" "$1"`},
	} {
		t.Run(c.needs, func(t *testing.T) {
			harness.NeedProgram(t, c.needs)
			a, b := g.For(t).Nodes[0], g.For(t).Nodes[1]
			dir, to := fmt.Sprint("d", i), t.TempDir()+"/copy"
			publishNumbered(t, a, dir, 100)
			quiet(t, b.Preloaded("sh", "-c", c.copier, b.Consumer+"/"+dir, to, a.Producer+"/"+dir).Start())
			harness.Command(t, "diff", "-r", a.Producer+"/"+dir, to).OK()
		})
	}
}
