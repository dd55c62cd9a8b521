package harness

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// WatchRaces returns a setting for Options.Env. The test then fails at its end
// if a command or a service that was built with -race has reported a race,
// even one that was killed later.
func WatchRaces(t testing.TB) string {
	dir := shortTempDir(t, "")
	t.Cleanup(func() {
		reports, _ := filepath.Glob(dir + "/race.*")
		for _, path := range reports {
			text, _ := os.ReadFile(path)
			t.Errorf("the race detector reports:\n%s", text)
		}
	})
	// By default every command would sleep for a second as it exits.
	return "GORACE=atexit_sleep_ms=0 log_path=" + dir + "/race"
}

// RequireRaceDetector fails unless the running service has the detector, and
// the setting that WatchRaces returned.
func (n *Node) RequireRaceDetector(setting string) {
	t := n.group.t
	t.Helper()
	proc := fmt.Sprint("/proc/", n.PID())
	info, err := buildinfo.ReadFile(proc + "/exe")
	must(t, err)
	if !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Fatalf("the service of node %s was not built with -race", n.Name)
	}
	environ, err := os.ReadFile(proc + "/environ")
	must(t, err)
	if !slices.Contains(strings.Split(string(environ), "\x00"), setting) {
		t.Fatalf("the service of node %s lacks %s, so its reports would be missed", n.Name, setting)
	}
}
