package harness

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// Compile builds a C or C++ source file, with warnings as errors, and returns
// the program, which lasts as long as the test.
func Compile(t testing.TB, source string, flags ...string) string {
	t.Helper()
	compiler := "c++"
	if filepath.Ext(source) == ".c" {
		compiler = "cc"
	}
	program := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(source), filepath.Ext(source)))
	args := []string{NeedProgram(t, compiler), "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", program, source}
	Command(t, slices.Concat(args, flags)...).Within(3 * time.Minute).OK()
	return program
}

// WithLibrarySources gives the flags that compile the C library into a program,
// so that a sanitizer such as "thread" sees inside it.
func WithLibrarySources(t testing.TB, sanitizer string) []string {
	t.Helper()
	flags := []string{"-fsanitize=" + sanitizer, "-fno-sanitize-recover=all", "-I" + Path(t, "include"), "-ldl"}
	for _, dir := range []string{"bindings/c", "bindings/stub", "internal/device"} {
		sources, _ := filepath.Glob(Source(t, dir, "*.c"))
		flags = append(flags, sources...)
	}
	return flags
}

// Workload builds an ordinary program that writes patterned files, or reads
// them in forked readers and checks every byte:
//
//	PROGRAM write DIR COUNT SIZE [SEED]
//	PROGRAM read  DIR COUNT SIZE [SEED [READERS]]
//
// The files are DIR/f0, DIR/f1 and so on, and each reader reads them all. It
// exits 1 if a call fails and 3 if it is given wrong bytes.
func Workload(t testing.TB) string {
	t.Helper()
	return Compile(t, Source(t, "test", "harness", "testdata", "workload.c"), "-O2")
}
