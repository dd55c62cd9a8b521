package harness

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Source returns a path below the root of the repository.
func Source(t testing.TB, parts ...string) string {
	t.Helper()
	dir, err := os.Getwd()
	must(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, filepath.Join(parts...))
		}
	}
	t.Fatal("the test does not run inside the repository")
	return ""
}

// Path returns a path below the tree under test.
func Path(t testing.TB, parts ...string) string {
	t.Helper()
	prefix := os.Getenv("DYAD_TEST_PREFIX")
	if prefix == "" {
		prefix = Source(t, "build")
	}
	// Looking at the file also tells go test's cache that the result depends on it.
	path := filepath.Join(prefix, filepath.Join(parts...))
	_, _ = os.Stat(path)
	return path
}

type features struct{ Modes, Catalogs []string }

var builtIn struct {
	sync.Mutex
	*features
}

func built(t testing.TB) *features {
	t.Helper()
	builtIn.Lock()
	defer builtIn.Unlock()
	if builtIn.features == nil {
		dyad := Path(t, "bin", "dyad")
		if _, err := os.Stat(dyad); err != nil {
			t.Fatalf("run make first: %v", err)
		}
		var found features
		must(t, json.Unmarshal([]byte(Command(t, dyad, "version", "--json").OK()), &found))
		builtIn.features = &found
	}
	return builtIn.features
}

// libraries names the pkg-config package behind each mode and catalog.
var libraries = map[string]string{"ucx": "ucx", "margo": "margo", "flux_rpc": "flux-core", "flux": "flux-core"}

func leftOut(t testing.TB, feature string) {
	t.Helper()
	library := libraries[feature]
	if os.Getenv("CI") == "true" && (library == "" || exec.Command("pkg-config", "--exists", library).Run() == nil) {
		t.Fatalf("%s is not built in, though this machine has what it needs", feature)
	}
	t.Skipf("%s is not built in: it needs %s", feature, library)
}

// NeedMode skips the test unless every mode of a list such as
// "margo:na+sm,tcp" is built in. In CI it fails if the library is there.
func NeedMode(t testing.TB, modes string) {
	t.Helper()
	for mode := range strings.SplitSeq(strings.ToLower(modes), ",") {
		name, _, _ := strings.Cut(strings.TrimSpace(mode), ":")
		if name != "auto" && !slices.Contains(built(t).Modes, name) {
			leftOut(t, name)
		}
	}
}

// NeedCatalog is NeedMode for a catalog.
func NeedCatalog(t testing.TB, catalog Catalog) {
	t.Helper()
	if !slices.Contains(built(t).Catalogs, string(catalog)) {
		leftOut(t, string(catalog))
	}
	if catalog == Flux {
		NeedProgram(t, "flux")
	}
}

// NeedProgram returns the path of a program, or skips the test.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skipf("%s is not installed", name)
	}
	return path
}

// NeedHeavy skips a test that is slow to install or to run, unless it is asked for.
func NeedHeavy(t testing.TB) {
	t.Helper()
	if os.Getenv("DYAD_TEST_HEAVY") != "1" {
		t.Skip("this takes minutes: set DYAD_TEST_HEAVY=1")
	}
}

// NeedPython returns a Python that has the given modules, or skips the test.
// It tries DYAD_TEST_PYTHON, the system's, and the one on the PATH.
func NeedPython(t testing.TB, modules ...string) string {
	t.Helper()
	const probe = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
	for _, name := range []string{os.Getenv("DYAD_TEST_PYTHON"), "/usr/bin/python3", "python3"} {
		path, err := exec.LookPath(name)
		if err == nil && exec.Command(path, append([]string{"-c", probe}, modules...)...).Run() == nil {
			return path
		}
	}
	t.Skipf("no Python with %v is installed", modules)
	return ""
}

// NeedEnvironment returns the directory of a conda environment that has SciPy.
func NeedEnvironment(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("DYAD_TEST_ENVIRONMENT")
	if dir == "" {
		t.Skip("DYAD_TEST_ENVIRONMENT names no conda environment with SciPy")
	}
	return dir
}
