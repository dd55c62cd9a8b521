package programs

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// A rule is tried with a writer on one node and a reader on another, in a
// directory that no other rule uses.
type rule func(t *testing.T, a, b *harness.Node)

func tryRules(t *testing.T, options harness.Options, rules map[string]rule) {
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		options.Catalog = catalog
		group := harness.Start(t, options)
		for name, try := range rules {
			t.Run(name, func(t *testing.T) {
				nodes := group.For(t).Nodes
				for _, node := range nodes {
					node.Env = append(node.Env, "DYAD_KVS_NAMESPACE="+name)
					node.Producer, node.Consumer = node.Producer+"-"+name, node.Consumer+"-"+name
					must(t, os.MkdirAll(node.Producer, 0o755))
					must(t, os.MkdirAll(node.Consumer, 0o755))
					node.Env = append(node.Env, "DYAD_PATH_PRODUCER="+node.Producer, "DYAD_PATH_CONSUMER="+node.Consumer)
				}
				try(t, nodes[0], nodes[1])
			})
		}
	})
}

func awaitUnfinished(t *testing.T, node *harness.Node, name string) {
	t.Helper()
	harness.Eventually(t, name+" is listed as unfinished", func() bool { return reports(node, "unfinished", name) })
}

func TestWhenAFileIsPublished(t *testing.T) {
	tryRules(t, harness.Options{}, map[string]rule{
		"last-descriptor": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`f = begin("f", "one"); g = dup(f); close(f)`)
			r.is(`path.exists("f")`, "False")
			w.do(`write(g, b" two"); dup2(2, g)`)
			r.is(`path.exists("f"), get("f")`, "(True, 'one two')")
		},
		"last-mapping": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("f", "old")`)
			r.is(`get("f")`, "old")
			w.do(`f = open("f", O_RDWR); m = mmap.mmap(f, 0); close(f); m[:] = b"new"; rename("f", "g"); m.close()`)
			r.is(`ls(), get("g")`, "('g', 'new')")
		},
		"last-process": func(t *testing.T, a, b *harness.Node) {
			w, other, r := newPuppet(t, a), newPuppet(t, a), newPuppet(t, b)
			w.do(`f = begin("f", "one")`)
			other.do(`f = open("f", O_WRONLY | O_APPEND)`)
			w.do(`close(f)`)
			r.is(`ls()`, "")
			other.do(`write(f, b" two")`)
			other.exit(0)
			r.is(`ls(), get("f")`, "('f', 'one two')")
		},
		"rename-and-link": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("d/f", "text")`)
			r.is(`get("d/f")`, "text")
			w.do(`rename("d/f", "d/g"); link("d/g", "d/h"); rename("d", "e")`)
			r.is(`path.exists("d/f"), path.exists("d/g"), ls("e"), get("e/h")`, "(False, False, 'g h', 'text')")
			w.do(`rename("e/g", "../moved-out")`)
			r.is(`ls("e")`, "h")
			r.do(`put("e/mine", "mine")`)
			w.do(`rename("e", "whole")`)
			r.is(`ls("whole"), get("whole/mine")`, "('h mine', 'mine')")
		},
		"remove": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("f", "text")`)
			r.is(`get("f"), unlink("f"), unlink("f"), get("f")`, "('text', None, None, 'text')")
			w.do(`unlink("f")`)
			r.is(`ls(), path.exists("f")`, "('', False)")
			r.is(`unlink("f")`, "ENOENT")
			w.do(`f = begin("g", "text"); unlink("g"); close(f)`)
			r.is(`ls()`, "")
		},
		"attributes": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("f", "text")`)
			r.is(`get("f")`, "text")
			w.do(`chmod("f", 0o6750); utime("f", ns=(1, 123456789012))`)
			r.is(`oct(stat("f").st_mode), stat("f").st_mtime_ns`, "('0o100750', 123456789012)")
			r.is(`oct(fstat(open("f", O_RDONLY)).st_mode)`, "0o100750")
		},
		"failed-writers": func(t *testing.T, a, b *harness.Node) {
			killed, failed, r := newPuppet(t, a), newPuppet(t, a), newPuppet(t, b)
			killed.do(`begin("killed", "part")`)
			failed.do(`begin("failed", "part")`)
			r.waits(`get("killed")`, "killed")
			killed.Signal(unix.SIGKILL)
			killed.Wait()
			if result := failed.exit(3); result.Status != 3 {
				t.Fatal(result)
			}
			awaitUnfinished(t, a, "killed")
			awaitUnfinished(t, a, "failed")
			newPuppet(t, b).is(`ls()`, "")
			local := newPuppet(t, a)
			local.waits(`get("failed")`, "failed")
			newPuppet(t, a).do(`put("killed", "whole"); put("failed", "whole")`)
			r.answers("whole")
			local.answers("whole")
		},
		"failed-flush": func(t *testing.T, a, b *harness.Node) {
			full := build(t, "overflow.c")
			a.Preloaded(full, "fclose", a.Producer+"/closed").Fails()
			a.Preloaded(full, "exit", a.Producer+"/left").Fails("dyad: ")
			newPuppet(t, b).is(`ls()`, "")
		},
		"changed-again": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("idle", "same"); put("f", "old"); idle = open("idle", O_RDWR); f = begin("f", "ne")`)
			r.is(`get("idle")`, "same")
			r.waits(`get("f")`, "f")
			w.do(`write(f, b"w"); close(f)`)
			r.answers("new")
			r.do(`kept = open("f", O_RDONLY)`)
			w.do(`put("f", "newer")`)
			r.is(`get("f"), read(kept, 9)`, "('newer', b'new')")
		},
		"changed-elsewhere": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("f", "one"); put("g", "longer")`)
			r.do(`put("f", " two", O_APPEND | O_CREAT); truncate("g", 4)`)
			harness.Eventually(t, "the first node has the changes", func() bool {
				w.send(`get("f"), get("g")`)
				return w.reply() == "('one two', 'long')"
			})
		},
		"empty": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			r.waits(`get("reopened")`, "reopened")
			w.do(`put("reopened", ""); put("reopened", "text"); put("stays", "")`)
			r.answers("text")
			r.is(`get("stays")`, "")
			w.do(`put("last", "")`)
			w.exit(0)
			r.is(`path.exists("last")`, "True")
		},
		"links": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("v1/f", "one"); put("v2/f", "two"); put("../secret", "secret")`)
			w.do(`symlink("v1", "now"); symlink("../secret", "out"); symlink(path.abspath("v1/f"), "absolute")`)
			r.is(`get("now/f"), readlink("now"), path.lexists("out"), get("absolute")`, "('one', 'v1', False, 'one')")
			w.do(`symlink("v2", "next"); rename("next", "now")`)
			r.is(`get("now/f")`, "two")
			w.do(`unlink("now"); unlink("absolute"); put("absolute", "a file")`)
			r.is(`path.exists("now/f"), get("absolute")`, "(False, 'a file')")
			w.do(`symlink("v1", "now")`)
			r.is(`get("now/f")`, "one")
			w.do(`unlink("now"); put("now/f", "a directory")`)
			r.is(`get("now/f")`, "a directory")
		},
		"kinds-change": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("x", "file")`)
			r.is(`get("x")`, "file")
			w.do(`unlink("x"); put("x/f", "below")`)
			r.is(`get("x/f")`, "below")
			w.do(`unlink("x/f"); rmdir("x"); put("x", "again")`)
			r.is(`get("x")`, "again")
		},
		"strangers": func(t *testing.T, a, b *harness.Node) {
			must(t, os.WriteFile(filepath.Join(b.Consumer, "f"), []byte("stranger"), 0o644))
			w, r := newPuppet(t, a), newPuppet(t, b)
			r.is(`get("f")`, "stranger")
			w.do(`put("f", "published")`)
			r.is(`get("f")`, "published")
			b.Command("grep", "-rq", "stranger", b.Consumer).OK()
		},
		"not-a-regular-file": func(t *testing.T, a, b *harness.Node) {
			newPuppet(t, a).is(`mkfifo("p"), write(f := open("p", O_RDWR), b"x"), get("p"), close(f)`, "(None, 1, 'x', None)")
			newPuppet(t, b).is(`ls()`, "")
		},
		"inherited-from-a-plain-shell": func(t *testing.T, a, b *harness.Node) {
			a.Command("sh", "-c", `dyad run -- echo text > "$0"`, a.Producer+"/f").OK()
			newPuppet(t, b).is(`get("f").strip()`, "text")
		},
	})
}

func TestOnlyTheProducerDirectoryPublishes(t *testing.T) {
	tryRules(t, harness.Options{Split: true}, map[string]rule{
		"consumer": func(t *testing.T, a, b *harness.Node) {
			w, r := newPuppet(t, a), newPuppet(t, b)
			w.do(`put("local", "mine"); put(environ["DYAD_PATH_PRODUCER"] + "/f", "shared")`)
			w.is(`get("local"), get("f")`, "('mine', 'shared')")
			r.is(`ls(), get("f"), rename("f", "g"), get("g")`, "('f', 'shared', None, 'shared')")
			w.is(`ls()`, "f local")
		},
	})
}
