package systems

import (
	"debug/elf"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"dyad/test/harness"
)

func TestLibrariesAskForNothingAfterGlibc228(t *testing.T) {
	for _, name := range []string{"libdyad_wrapper.so", "libdyad_client.so", "libdyad.so"} {
		library, err := elf.Open(harness.Path(t, "lib", name))
		must(t, err)
		defer library.Close()
		needs, err := library.DynamicVersionNeeds()
		must(t, err)
		for _, need := range needs {
			for _, version := range need.Needs {
				minor, isGlibc := strings.CutPrefix(version.Dep, "GLIBC_2.")
				if number, err := strconv.ParseFloat(minor, 64); !isGlibc || err != nil || number > 28 {
					t.Errorf("%s needs %s of %s", name, version.Dep, need.Name)
				}
			}
		}
	}
}

// eachGlibc gives the flags that build a program for this machine's glibc, and
// for each root in DYAD_TEST_SYSROOTS.
func eachGlibc(t *testing.T, test func(t *testing.T, flags ...string)) {
	t.Run("this machine's", func(t *testing.T) { test(t) })
	t.Run("others", func(t *testing.T) {
		roots := filepath.SplitList(os.Getenv("DYAD_TEST_SYSROOTS"))
		if len(roots) == 0 {
			t.Skip("DYAD_TEST_SYSROOTS names no other glibc")
		}
		for _, root := range roots {
			lib := root + "/lib64"
			test(t, "--sysroot="+root, "-B"+root+"/usr/lib64", "-L"+root+"/usr/lib64", "-L"+lib,
				"-Wl,--dynamic-linker="+lib+"/ld-linux-x86-64.so.2,-rpath,"+lib+",--disable-new-dtags")
		}
	})
}

func TestEachCallReachesTheVersionThatItWasLinkedAgainst(t *testing.T) {
	g := harness.Start(t, harness.Options{Nodes: 1})
	eachGlibc(t, func(t *testing.T, flags ...string) {
		n := g.For(t).Nodes[0]
		for _, dir := range []string{t.TempDir(), n.Producer} {
			n.Preloaded("sh", "-ec", "mkdir -p sub; echo x > sub/f; ln -sf nowhere dangling; echo exit > plain; chmod +x plain").In(dir).OK()
			var outputs []string
			for _, versions := range []string{"-UOLD_VERSIONS", "-DOLD_VERSIONS"} {
				program := harness.Compile(t, script(t, "versions.c"), append(flags, versions)...)
				plain := n.Command(program, dir).OK()
				equal(t, versions+" in "+dir, n.Preloaded(program, dir).With("DYAD_NO_WAIT=nowhere:dangling").OK(), plain)
				outputs = append(outputs, plain)
			}
			if outputs[0] == outputs[1] {
				t.Errorf("the two versions behave alike:\n%s", outputs[0])
			}
		}
	})
}

func TestFilesMoveOnEachGlibc(t *testing.T) {
	eachGlibc(t, func(t *testing.T, flags ...string) {
		g := harness.Start(t, harness.Options{})
		a, b := g.Nodes[0], g.Nodes[1]
		workload := harness.Compile(t, harness.Source(t, "test/harness/testdata/workload.c"), flags...)
		must(t, os.Mkdir(a.Producer+"/w", 0o700))
		reader := b.Preloaded(workload, "read", b.Consumer+"/w", "3", "100000").Start()
		a.Preloaded(workload, "write", a.Producer+"/w", "3", "100000").OK()
		reader.OK()
		equal(t, "the bytes fetched", b.Status().BytesFetched, 300000)

		for _, library := range []string{"libdyad_client.so", "libdyad.so"} {
			api := harness.Compile(t, harness.Source(t, "test/bindings/testdata/api.c"),
				append(flags, "-I"+harness.Path(t, "include"), "-L"+harness.Path(t, "lib"), "-ldyad_client", "-Wl,-rpath,"+harness.Path(t, "lib"))...)
			g := harness.Start(t, harness.Options{})
			g.Nodes[0].Linked(api, "produce").With("LD_PRELOAD=" + harness.Path(t, "lib", library)).OK()
			g.Nodes[1].Linked(api, "consume").OK()
		}
	})
}

// The guest runs the same script on a kernel that really is old.
func TestWritersWhoseEndTheKernelDoesNotTell(t *testing.T) {
	harness.Command(t, harness.NeedProgram(t, "setarch"), "--uname-2.6", "bash", script(t, "old-kernel.sh"), staticWriter(t)).
		With("PATH=" + harness.Path(t, "bin") + ":" + os.Getenv("PATH")).OK()
}

func staticWriter(t *testing.T) string {
	if strings.TrimSpace(harness.Command(t, "cc", "-print-file-name=libc.a").OK()) == "libc.a" {
		t.Skip("there is no static C library")
	}
	return harness.Compile(t, script(t, "writer.c"), "-static")
}
