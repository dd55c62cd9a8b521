package bindings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

const buildTime = 10 * time.Minute

// mainJob moves files between two nodes with nothing but what is below prefix.
const mainJob = `
import os, subprocess, sys, pydyad
prefix, api = sys.argv[1:]
assert pydyad.__file__.startswith(prefix), pydyad.__file__
with pydyad.Group(nodes=2) as group:
    a, b = group.nodes
    run = [prefix + "/bin/dyad", "run", "--"]
    reader = subprocess.Popen([*run, "cat", b.directory / "f"], env=b.environ, stdout=subprocess.PIPE)
    subprocess.run([*run, "sh", "-c", 'echo hello > "$0"', a.directory / "f"], env=a.environ, check=True)
    assert reader.communicate()[0] == b"hello\n"
    assert a.connect().stat(a.directory / "f").size == 6
    subprocess.run([api, "produce"], env=a.environ, check=True)
    subprocess.run([api, "consume"], env=b.environ, check=True)
`

func runMainJob(t *testing.T, prefix, python string, env ...string) {
	t.Helper()
	flags := harness.Command(t, harness.NeedProgram(t, "pkg-config"), "--cflags", "--libs", "dyad").
		With("PKG_CONFIG_PATH=" + prefix + "/lib/pkgconfig").OK()
	api := harness.Compile(t, harness.Source(t, "test/bindings/testdata/api.c"), append(strings.Fields(flags), "-Wl,-rpath="+prefix+"/lib")...)
	harness.Command(t, python, "-c", mainJob, prefix, api).With("PYTHONPATH=").With(env...).In(t.TempDir()).OK()
	for _, path := range []string{"man/man1/dyad-start.1", "bash-completion/completions/dyad"} {
		if _, err := os.Stat(filepath.Join(prefix, "share", path)); err != nil {
			t.Error(err)
		}
	}
}

func pipInstall(t *testing.T, what string) {
	t.Helper()
	prefix := t.TempDir()
	harness.Command(t, harness.NeedPython(t, "ensurepip"), "-m", "venv", prefix).Within(buildTime).OK()
	harness.Command(t, prefix+"/bin/pip", "install", "--no-index", "--no-cache-dir", what).Within(buildTime).OK()
	runMainJob(t, prefix, prefix+"/bin/python")
}

func loadModule(t *testing.T, prefix string) {
	const modules = "/usr/share/modules/init/bash"
	if _, err := os.Stat(modules); err != nil {
		t.Skip("Environment Modules is not installed")
	}
	const script = `. "$0"; module use "$1/etc/modulefiles"; module load dyad; command -v dyad; echo "$DYAD_DIR"`
	if got := harness.Command(t, "bash", "-ec", script, modules, prefix).OK(); got != prefix+"/bin/dyad\n"+prefix+"\n" {
		t.Errorf("the module gives %q", got)
	}
}

// buildWithCMake builds a project that was written for LLNL's DYAD.
func buildWithCMake(t *testing.T, prefix string) {
	const project = `cmake_minimum_required(VERSION 3.12)
project(user C)
find_package(DYAD 0.2 REQUIRED)
find_package(DYAD REQUIRED)
add_executable(api ${SOURCE})
target_link_libraries(api DYAD::dyad_client DYAD::dyad_ctx DYAD::dyad_fstream DYAD::dyad_utils ${DYAD_LIBRARIES} pthread)
`
	cmake, dir := harness.NeedProgram(t, "cmake"), t.TempDir()
	if err := os.WriteFile(dir+"/CMakeLists.txt", []byte(project), 0o600); err != nil {
		t.Fatal(err)
	}
	harness.Command(t, cmake, "-DCMAKE_PREFIX_PATH="+prefix, "-DSOURCE="+harness.Source(t, "test/bindings/testdata/api.c"), ".").In(dir).OK()
	harness.Command(t, cmake, "--build", ".").In(dir).OK()
	g := harness.Start(t, harness.Options{})
	g.Nodes[0].Linked(dir+"/api", "produce").OK()
	g.Nodes[1].Linked(dir+"/api", "consume").OK()
}

func TestPackages(t *testing.T) {
	dist, python := t.TempDir(), harness.NeedPython(t)
	// -o: pack the tree under test as it is.
	harness.Command(t, "make", "-o", "all", "dist", "BUILD="+harness.Path(t), "DIST="+dist, "PYTHON="+python).
		In(harness.Source(t)).Within(buildTime).OK()
	only := func(pattern string) string {
		found, _ := filepath.Glob(pattern)
		if len(found) != 1 {
			t.Fatalf("%s matches %v", pattern, found)
		}
		return found[0]
	}
	tarball, wheel := only(dist+"/*.tar.gz"), only(dist+"/*.whl")

	t.Run("tarball", func(t *testing.T) {
		dir := t.TempDir()
		harness.Command(t, "tar", "-C", dir, "-xf", tarball).OK()
		prefix := only(dir + "/*")
		runMainJob(t, prefix, python, "PYTHONPATH="+prefix+"/python")
		t.Run("module", func(t *testing.T) { loadModule(t, prefix) })
		t.Run("cmake", func(t *testing.T) { buildWithCMake(t, prefix) })
	})
	t.Run("install", func(t *testing.T) {
		// Distributions have lib64 as a directory, as a link, or not at all.
		for _, prepare := range []string{"true", "mkdir lib64", "mkdir lib; ln -s lib lib64"} {
			prefix := t.TempDir()
			harness.Command(t, "sh", "-ec", prepare).In(prefix).OK()
			for range 2 {
				harness.Command(t, "make", "-o", "all", "install", "BUILD="+harness.Path(t), "PREFIX="+prefix).In(harness.Source(t)).OK()
			}
			harness.Compile(t, harness.Source(t, "test/bindings/testdata/api.c"), "-I"+prefix+"/include", "-L"+prefix+"/lib64", "-ldyad_client", "-ldyad_ctx")
		}
	})
	t.Run("editable", func(t *testing.T) {
		if harness.Path(t) != harness.Source(t, "build") {
			t.Skip("an editable install uses the checkout's own build directory")
		}
		venv := t.TempDir()
		harness.Command(t, harness.NeedPython(t, "ensurepip"), "-m", "venv", venv).Within(buildTime).OK()
		// The tree under test stays as it is.
		harness.Command(t, venv+"/bin/pip", "install", "--no-index", "--no-cache-dir", "-e", harness.Source(t)).With("MAKEFLAGS=-n").Within(buildTime).OK()
		const job = `import pydyad
with pydyad.Group(nodes=1) as group:
    print(pydyad.__file__, len(group.nodes[0].connect().status()["nodes"]))`
		got := harness.Command(t, venv+"/bin/python", "-c", job).With("PYTHONPATH=").In(venv).OK()
		if want := harness.Source(t, "bindings/python/pydyad/__init__.py") + " 1\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		harness.Command(t, venv+"/bin/dyad", "version").OK()
	})
	t.Run("wheel", func(t *testing.T) { pipInstall(t, wheel) })
	t.Run("git", func(t *testing.T) {
		harness.NeedProgram(t, "git")
		if _, err := os.Stat(harness.Source(t, ".git")); err != nil {
			t.Skip("the source is not a git checkout")
		}
		pipInstall(t, "git+file://"+harness.Source(t))
	})
}
