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
