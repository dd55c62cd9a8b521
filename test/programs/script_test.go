// Package programs tests the preload library with unmodified programs.
package programs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dyad/test/harness"
)

// A script is a bash file that defines produce and consume. Both start in the
// shared directory, $D, and have one of their own, $SCRATCH. Comments say more:
//
//	# needs: PROGRAM...      # libraries: FILE...      # python: MODULE...
//	# builds: SOURCE         from testdata, onto the PATH
//	# publish: exit          it writes a file in several goes
//	# probes: absent names   it opens names that never come, so it needs one role and a seal
//	# fetches: nothing       consume must move no file's bytes
type script struct {
	path  string
	notes map[string]string
	bin   string
}

func loadScript(t *testing.T, path string) *script {
	text, err := os.ReadFile(path)
	must(t, err)
	s := &script{path: path, notes: map[string]string{}, bin: t.TempDir()}
	for line := range strings.Lines(string(text)) {
		if note, ok := strings.CutPrefix(line, "# "); ok {
			key, value, _ := strings.Cut(strings.TrimSpace(note), ": ")
			s.notes[key] = value
		}
	}
	for program := range strings.FieldsSeq(s.notes["needs"]) {
		harness.NeedProgram(t, program)
	}
	for library := range strings.FieldsSeq(s.notes["libraries"]) {
		needLibrary(t, library)
	}
	if modules := s.notes["python"]; modules != "" {
		launcher := "#!/bin/sh\nexec '" + harness.NeedPython(t, strings.Fields(modules)...) + "' \"$@\"\n"
		must(t, os.WriteFile(filepath.Join(s.bin, "python"), []byte(launcher), 0o700))
	}
	if source := s.notes["builds"]; source != "" {
		program := build(t, source)
		must(t, os.Symlink(program, filepath.Join(s.bin, filepath.Base(program))))
	}
	return s
}

// args is the command that runs one of the script's functions.
func (s *script) args(t *testing.T, function, dir string) []string {
	const run = `set -eo pipefail; export LC_ALL=C D=$3 SCRATCH=$4 PATH=$1:$PATH; . "$0"; cd "$D"; $2`
	return []string{"bash", "-c", run, s.path, s.bin, function, dir, t.TempDir()}
}

func testdata(t testing.TB, parts ...string) string {
	return harness.Source(t, append([]string{"test", "programs", "testdata"}, parts...)...)
}

func build(t testing.TB, source string, flags ...string) string {
	path := testdata(t, source)
	switch filepath.Ext(source) {
	case ".f90":
		program := filepath.Join(t.TempDir(), strings.TrimSuffix(source, ".f90"))
		harness.Command(t, harness.NeedProgram(t, "gfortran"), "-o", program, path).OK()
		return program
	case ".cpp":
		flags = append(flags, "-std=c++17")
	}
	return harness.Compile(t, path, append(flags, "-ldl")...)
}

func needLibrary(t testing.TB, name string) string {
	path := strings.TrimSpace(harness.Command(t, "cc", "-print-file-name="+name).OK())
	if !filepath.IsAbs(path) {
		t.Skipf("%s is not installed", name)
	}
	return path
}

func realTempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
