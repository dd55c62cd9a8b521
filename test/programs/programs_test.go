package programs

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dyad/test/harness"
)

// TestPrograms requires each consumer to print on another node what it prints
// when it shares one ordinary directory with its producer. DYAD_TEST_HEAVY=1
// adds the programs that are slow to install or to run.
func TestPrograms(t *testing.T) {
	ordinary := map[string]string{}
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		tryPrograms(t, harness.Options{Catalog: catalog}, ordinary)
	})
	for _, doors := range []harness.Doors{{harness.Mount, harness.Mount}, {harness.Mount, harness.Preload}, {harness.Preload, harness.Mount}} {
		t.Run(string(doors[0]+"-to-"+doors[1]), func(t *testing.T) {
			tryPrograms(t, harness.Options{Flags: []string{"--posix"}, Doors: doors}, ordinary)
		})
	}
}

// ordinary holds what each script has printed in one directory.
func tryPrograms(t *testing.T, options harness.Options, ordinary map[string]string) {
	group := harness.Start(t, options)
	sets := []string{"cases", "more", "heavy"}
	if slices.Equal(options.Doors, harness.Doors{harness.Mount, harness.Mount}) {
		// The preload cannot reach these.
		sets = append(sets, "mounted")
	}
	// To save time, the two groups with mixed doors share a case's two orders between them.
	halved := len(options.Doors) == 2 && options.Doors[0] != options.Doors[1] && os.Getenv("DYAD_TEST_HEAVY") != "1"
	for _, set := range sets {
		paths, err := filepath.Glob(testdata(t, set, "*.sh"))
		must(t, err)
		for i, path := range paths {
			name := strings.TrimSuffix(filepath.Base(path), ".sh")
			t.Run(name, func(t *testing.T) {
				if set == "heavy" {
					harness.NeedHeavy(t)
				}
				s := loadScript(t, path)
				if ordinary[path] == "" {
					ordinary[path] = s.inOneDirectory(t)
				}
				producerFirst := halved && (i%2 == 0) == (options.Doors[0] == harness.Mount)
				if !halved || producerFirst {
					t.Run("producer first", func(t *testing.T) {
						same(t, s.producerFirst(t, group.For(t), name+"-after"), ordinary[path])
					})
				}
				if !producerFirst {
					t.Run("consumer first", func(t *testing.T) {
						same(t, s.consumerFirst(t, group.For(t), name+"-first"), ordinary[path])
					})
				}
			})
		}
	}
}

func (s *script) inOneDirectory(t *testing.T) string {
	dir := realTempDir(t)
	harness.Command(t, s.args(t, "produce", dir)...).OK()
	output := outputOf(t, harness.Command(t, s.args(t, "consume", dir)...).Start(), dir)
	if output == "" {
		t.Fatal("the consumer prints nothing to compare")
	}
	return output
}

// producerFirst uses no tasks: the library alone must do.
func (s *script) producerFirst(t *testing.T, g *harness.Group, name string) string {
	a, b := g.Nodes[0], g.Nodes[1]
	// Nothing has reason to wait, so a wait had better fail and name its file.
	a.Env, b.Env = []string{"DYAD_TIMEOUT=15"}, []string{"DYAD_TIMEOUT=15"}
	out, in := filepath.Join(a.Top(), name), filepath.Join(b.Top(), name)
	must(t, os.Mkdir(out, 0o755))
	if producer := a.Program(s.args(t, "produce", out)...); s.notes["probes"] == "" {
		quiet(t, producer.Start())
	} else {
		quiet(t, producer.With("DYAD_PATH_CONSUMER=").Start())
		a.Dyad("seal", out).OK()
	}
	before := b.Status().BytesFetched
	output := outputOf(t, b.Program(s.args(t, "consume", in)...).Start(), in)
	if moved := b.Status().BytesFetched - before; (moved == 0) != (s.notes["fetches"] == "nothing") {
		t.Errorf("the consumer fetched %d bytes", moved)
	}
	return output
}

func (s *script) consumerFirst(t *testing.T, g *harness.Group, name string) string {
	a, b := g.Nodes[0], g.Nodes[1]
	out, in := filepath.Join(a.Top(), name), filepath.Join(b.Top(), name)
	consumer := b.Task([]string{"--in", in}, s.args(t, "consume", in)...).Start()
	awaitWaiter(t, b, name, consumer)
	publish := "--publish=" + cmp.Or(s.notes["publish"], "close")
	quiet(t, a.Task([]string{"--out", out, publish}, s.args(t, "produce", out)...).Start())
	return outputOf(t, consumer, in)
}

// quiet requires success without a word from DYAD.
func quiet(t *testing.T, p *harness.Process) {
	t.Helper()
	p.OK()
	if strings.Contains(p.Stderr(), "dyad: ") {
		t.Errorf("DYAD spoke while all was well:\n%s", p.Stderr())
	}
}

func outputOf(t *testing.T, p *harness.Process, dir string) string {
	t.Helper()
	quiet(t, p)
	return strings.ReplaceAll(p.Stdout()+p.Stderr(), dir, "$D")
}

func same(t *testing.T, got, want string) {
	t.Helper()
	gotLines, wantLines := strings.Split(got+"\n(end)", "\n"), strings.Split(want+"\n(end)", "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			t.Fatalf("line %d is\n\t%s\nbut in one directory it is\n\t%s", i+1, gotLines[i], wantLines[i])
		}
	}
}
