package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhatFailsARunAndWhatIsShown(t *testing.T) {
	dir := t.TempDir()
	sample, list := filepath.Join(dir, "sample"), filepath.Join(dir, "skips")
	if output, err := exec.Command("go", "test", "-c", "-o", sample, "./testdata/sample").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Setenv("DYAD_TEST_SKIPS", list)
	for _, c := range []struct {
		test, ci string
		fails    bool
		shows    string
	}{
		{"Passes", "true", false, "1 tests passed, 0 failed"},
		{"Fails", "", true, "wrong bytes"},
		{"Crashes", "", true, "last words"},
		{"IsHeavy", "true", false, "sample TestIsHeavy"},
		{"LacksAProgram", "", false, "skipped: awk is not installed\n    sample TestLacksAProgram/inner"},
		{"LacksAProgram", "true", true, "skipped: awk is not installed"},
		{"SaysNothing", "true", true, "no reason"},
	} {
		t.Setenv("CI", c.ci)
		var out strings.Builder
		err := run([]string{"go", "tool", "test2json", "-p", "sample", sample, "-test.v=test2json", "-test.run=Passes|" + c.test}, &out)
		if (err != nil) != c.fails || !strings.Contains(out.String(), c.shows) || strings.Contains(out.String(), "chatter") {
			t.Errorf("%s with CI=%s gave %v:\n%s", c.test, c.ci, err, out.String())
		}
	}
	if text, err := os.ReadFile(list); err != nil || strings.Count(string(text), "skipped: ") != 4 {
		t.Errorf("the list of all skips is (%v):\n%s", err, text)
	}
}
