package bindings

import (
	"os"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

// python runs on a node with no service: these programs start their own groups.
func python(t *testing.T, args ...string) *harness.Cmd {
	n := harness.New(t, harness.Options{Nodes: 1}).Nodes[0]
	return n.Command(args...).With("PYTHONPATH="+harness.Path(t, "python"), "PYTHONDONTWRITEBYTECODE=1").Within(10 * time.Minute)
}

func TestPython(t *testing.T) {
	tests := harness.Source(t, "bindings/python/tests")
	_, _ = os.ReadDir(tests) // so that go test's cache notices changes
	report := python(t, harness.NeedPython(t, "pytest"), "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", tests).OK()
	t.Log(report)
	// Repeated as skips of Go's, pytest's are listed with the others, and fail CI.
	for line := range strings.Lines(report) {
		if strings.HasPrefix(line, "SKIPPED ") {
			t.Run("pytest", func(t *testing.T) { t.Skip(strings.TrimSpace(line)) })
		}
	}
}

func TestPyTorchReadsEachSampleFromTheOriginOnce(t *testing.T) {
	report := python(t, harness.NeedPython(t, "torch", "numpy"), harness.Source(t, "examples/pytorch/demo.py")).OK()
	if strings.Count(report, ": 256 samples\n") != 4 || !strings.Contains(report, "read from there: 512 samples") {
		t.Error(report)
	}
}
