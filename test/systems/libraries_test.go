package systems

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dyad/test/harness"
)

const ucp = "libucp.so.0"

func TestTheServiceFindsLibrariesWhereTheShellDoes(t *testing.T) {
	harness.NeedMode(t, "ucx")
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		a, module := harness.New(t, harness.Options{Catalog: catalog, Nodes: 1}).Nodes[0], t.TempDir()
		found := regexp.MustCompile(ucp + ` => (\S+)`).FindStringSubmatch(harness.Command(t, "ldd", harness.Path(t, "libexec/dyad/dyad-full")).OK())
		harness.Command(t, "cp", found[1], module).OK()
		a.Dyad("start", a.Producer).With("LD_LIBRARY_PATH=" + module + ":" + os.Getenv("LD_LIBRARY_PATH")).OK()
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", a.PID()))
		must(t, err)
		equal(t, "the module's library is loaded", strings.Contains(string(maps), module+"/"+ucp), true)
	})
}

func TestALibraryThatCannotBeUsed(t *testing.T) {
	harness.NeedMode(t, "ucx")
	damaged, old := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(damaged, ucp), nil, 0o600))
	harness.Command(t, "cc", "-shared", "-xc", "/dev/null", "-o", filepath.Join(old, ucp)).OK()
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		for dir, cause := range map[string]string{damaged: ucp, old: "too old (undefined symbol: uc"} {
			g := harness.New(t, harness.Options{Catalog: catalog})
			a, b := g.Nodes[0], g.Nodes[1]
			a.Start()
			start := func(mode string) harness.Result {
				return b.Dyad("start", "--here", "-m", mode, b.Producer).With("LD_LIBRARY_PATH=" + dir).Run()
			}
			oneLine(t, start("ucx"), 1, "node ", cause, "LD_LIBRARY_PATH")
			oneLine(t, start("auto"), 0, "node ", "going on without", cause, "LD_LIBRARY_PATH")
			pass(t, a, b, "auto")
			b.Stop()
			equal(t, "what -m tcp says", start("tcp").Stderr, "")
			pass(t, a, b, "tcp")
			doctor := b.Dyad("doctor").With("LD_LIBRARY_PATH=" + dir).Run()
			if doctor.Status != 1 || strings.Count(doctor.Stdout, "FAIL") != 1 || !strings.Contains(doctor.Stdout, cause) {
				t.Errorf("doctor: %v", doctor)
			}
		}
	})
}

func TestMakeLeavesOutALibraryThatIsTooOld(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/ucx.pc", []byte("Name: ucx\nDescription: an old one\nVersion: 1.8\n"), 0o600))
	plan := harness.Command(t, "make", "-n", "BUILD="+t.TempDir()).In(harness.Source(t)).
		With("PKG_CONFIG_LIBDIR="+dir, "PKG_CONFIG_PATH=", "MAKEFLAGS=").OK()
	for _, want := range []string{`left out: the ucx transport \(needs ucx \S+ or later; pkg-config finds 1\.8\)`, `left out: the margo transport \(needs margo .* finds none`} {
		if !regexp.MustCompile(want).MatchString(plan) {
			t.Errorf("make does not say %s", want)
		}
	}
}

func TestAnUnreadablePartOfTheTreeIsNamed(t *testing.T) {
	harness.NeedRoot(t)
	harness.NeedMode(t, "ucx")
	tree, err := os.MkdirTemp("", "dyad-tree")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(tree) })
	a := harness.New(t, harness.Options{Nodes: 1}).Nodes[0]
	a.Command("sh", "-ec", `cd "$0"; mkdir bin; mkdir -m 700 libexec; mkdir -m 777 home; cp "$1" bin; chmod a+rx . bin bin/dyad`,
		tree, harness.Path(t, "bin/dyad")).OK()
	home := filepath.Join(tree, "home")
	result := a.Command(harness.AsNobody(t, "env", "-i", "HOME="+home, "DYAD_STATE_DIR="+home+"/state",
		filepath.Join(tree, "bin/dyad"), "start", "-m", "ucx", filepath.Join(home, "data"))...).In("/").Run()
	oneLine(t, result, 1, "libexec/dyad/dyad-full", "permission denied")
}
