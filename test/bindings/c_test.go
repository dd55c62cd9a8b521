// Package bindings tests the C, C++ and Python interfaces, and the packages.
package bindings

import (
	"debug/elf"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dyad/test/harness"
)

// link builds a program of testdata as build lines written for LLNL's DYAD do.
func link(t testing.TB, source string, flags ...string) string {
	t.Helper()
	lib := harness.Path(t, "lib")
	return harness.Compile(t, harness.Source(t, "test/bindings/testdata", source),
		append([]string{"-DDYAD_HAS_CONFIG=1", "-I" + harness.Path(t, "include"), "-L" + lib, "-Wl,-rpath=" + lib}, flags...)...)
}

func awaitWaiters(t *testing.T, n *harness.Node, count int) {
	t.Helper()
	harness.Eventually(t, "the consumers wait", func() bool { return n.Status().Fields["waiters"] == float64(count) })
}

func testC(t *testing.T, catalog harness.Catalog, api string) {
	g := harness.Start(t, harness.Options{Catalog: catalog, Split: true, Nodes: 3, Mode: "tcp"})
	early := g.Nodes[2].Linked(api, "consume").Start()
	awaitWaiters(t, g.Nodes[2], 1)
	g.Nodes[0].Linked(api, "produce").OK()
	if result := early.Wait(); result != (harness.Result{}) {
		t.Errorf("the early consumer: %v", result)
	}
	g.Nodes[1].Linked(api, "ranges").OK()
	if moved := g.Nodes[1].Status().BytesFetched; moved != 1011 {
		t.Errorf("reading 1011 bytes moved %d", moved)
	}
	for _, name := range []string{"metadata", "prefetch", "bad_input", "settings"} {
		t.Run(name, func(t *testing.T) { g.For(t).Nodes[1].Linked(api, name).OK() })
	}
	g.Nodes[1].Linked(api, "threads_and_forks").OK()
}

func TestC(t *testing.T) {
	api := link(t, "api.c", "-std=c99", "-ldyad_client", "-ldyad_ctx")
	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) { testC(t, catalog, api) })
	t.Run("no service", func(t *testing.T) {
		result := harness.New(t, harness.Options{}).Nodes[0].Linked(api, "no_service").Run()
		if result.Status != 0 || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, "dyad start") {
			t.Error(result)
		}
	})
}

func TestCUnderSanitizers(t *testing.T) {
	testC(t, harness.Embedded, link(t, "api.c", harness.WithLibrarySources(t, "address,undefined")...))
}

func TestStreams(t *testing.T) {
	for _, standard := range []string{"c++11", "c++20"} {
		t.Run(standard, func(t *testing.T) {
			streams := link(t, "streams.cpp", "-std="+standard, "-pedantic", "-ldyad_fstream")
			g := harness.New(t, harness.Options{Split: true})
			a, b := g.Nodes[0], g.Nodes[1]
			a.Linked(streams, "no_service", a.Producer).OK()
			a.Start()
			b.Start()
			reader := b.Linked(streams, "read", b.Consumer).Start()
			awaitWaiters(t, b, 1)
			a.Linked(streams, "write", a.Producer).OK()
			reader.OK()

			// A program may use the streams and be preloaded too.
			const fresh = "DYAD_KVS_NAMESPACE=preloaded"
			out, in := t.TempDir(), t.TempDir()
			a.Preloaded(streams, "write", out).With(fresh, "DYAD_PATH_PRODUCER="+out).OK()
			b.Preloaded(streams, "read", in).With(fresh, "DYAD_PATH_CONSUMER="+in).OK()
		})
	}
}

func TestLibrariesNeedOnlyLibc(t *testing.T) {
	for _, name := range []string{"libdyad_client.so", "libdyad_ctx.so", "libdyad_fstream.so", "libdyad.so"} {
		file, err := elf.Open(harness.Path(t, "lib", name))
		if err != nil {
			t.Fatal(err)
		}
		needed, _ := file.ImportedLibraries()
		file.Close()
		for _, library := range needed {
			stem, _, _ := strings.Cut(library, ".")
			if !slices.Contains([]string{"libc", "libdl", "libpthread", "libresolv"}, stem) && !strings.HasPrefix(stem, "ld") {
				t.Errorf("%s needs %s", name, library)
			}
		}
	}
}

func TestEachHeaderStandsAlone(t *testing.T) {
	include := harness.Path(t, "include")
	headers, _ := filepath.Glob(include + "/dyad/*/*")
	if len(headers) < 9 {
		t.Fatalf("only these headers were built: %v", headers)
	}
	for _, header := range headers {
		compiler := []string{"cc", "-xc", "-std=c99"}
		if filepath.Ext(header) == ".hpp" {
			compiler = []string{"c++", "-xc++", "-std=c++11"}
		}
		harness.Command(t, append(compiler, "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-I"+include, "-include", header, "/dev/null")...).OK()
	}
}
