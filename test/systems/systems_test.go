// Package systems runs DYAD on the systems that clusters have: Slurm, Flux on
// several hosts, a verbs device, and older kernels and C libraries. The
// scripts in test/rigs make each of them on one machine.
package systems

import (
	"os"
	"strings"
	"testing"
	"time"

	"dyad/test/harness"
)

const rigTime = 3 * time.Minute

// inRig is a command under one of the rigs, with the tree on its PATH.
func inRig(t *testing.T, rig string, args ...string) *harness.Cmd {
	t.Helper()
	return harness.Command(t, append([]string{harness.Source(t, "test/rigs", rig)}, args...)...).
		With("PATH="+harness.Path(t, "bin")+":"+os.Getenv("PATH")+":/usr/sbin", "HOME="+t.TempDir()).Within(rigTime)
}

func script(t *testing.T, name string) string {
	return harness.Source(t, "test/systems/testdata", name)
}

// example writes out the first shell script below a heading of the manual.
func example(t *testing.T, dir, page, heading string) string {
	t.Helper()
	text, err := os.ReadFile(harness.Source(t, page))
	must(t, err)
	_, section, _ := strings.Cut(string(text), "# "+heading+"\n")
	_, section, _ = strings.Cut(section, "```sh\n")
	job, _, found := strings.Cut(section, "```")
	if !found {
		t.Fatalf("%s has no script under %q", page, heading)
	}
	if !strings.HasPrefix(job, "#!") {
		job = "#!/bin/sh\n" + job
	}
	file, err := os.CreateTemp(dir, "job-*.sh")
	must(t, err)
	must(t, file.Close())
	must(t, os.WriteFile(file.Name(), []byte(job), 0o700))
	must(t, os.Chmod(file.Name(), 0o700))
	return file.Name()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// oneLine checks that a command said one thing, which has all the given parts.
func oneLine(t *testing.T, result harness.Result, code int, parts ...string) {
	t.Helper()
	ok := result.Status == code && strings.Count(result.Stderr, "\n") == 1
	for _, part := range parts {
		ok = ok && strings.Contains(result.Stderr, part)
	}
	if !ok {
		t.Errorf("want status %d and one line with %q, got %v", code, parts, result)
	}
}

func pass(t *testing.T, from, to *harness.Node, name string) {
	t.Helper()
	to.Consume(name, from.Produce(name, 100_000, 1))
}
