package commands

import (
	"encoding/json"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"dyad/test/harness"
)

var commands = strings.Fields("start stop run publish fetch cat ls seal status doctor version bench")

func dyad(t *testing.T, args ...string) *harness.Cmd {
	return harness.Command(t, append([]string{harness.Path(t, "bin/dyad")}, args...)...)
}

func TestEveryCommandFlagAndVariableIsDocumented(t *testing.T) {
	manual, overview := read(t, harness.Source(t, "docs/commands.md")), dyad(t).OK()
	names := regexp.MustCompile(`--[a-z][a-z_-]+|DYAD_[A-Z_]+`)
	for _, command := range commands {
		contains(t, overview, "\n  "+command+" ")
		contains(t, manual, "dyad "+command)
		help := dyad(t, command, "--help").OK()
		equal(t, "dyad help "+command, dyad(t, "help", command).OK(), help)
		contains(t, manual, names.FindAllString(help, -1)...)
		contains(t, read(t, harness.Path(t, "share/man/man1/dyad-"+command+".1")), "dyad "+command)
	}
	for _, name := range names.FindAllString(read(t, harness.Source(t, "internal/settings/program.go")), -1) {
		contains(t, manual, name)
	}
	contains(t, dyad(t, "__complete", "st").OK(), "start", "status", "stop")
	contains(t, dyad(t, "__complete", "start", "--mode", "").OK(), "auto", "flux_rpc")
}

func TestMistypedCommandsPointToTheHelp(t *testing.T) {
	for _, line := range []string{"publish", "fetch", "cat", "cat a b", "ls a b", "seal", "status now", "stop now", "doctor now", "version -x"} {
		words := strings.Fields(line)
		refused(t, dyad(t, words...), "dyad "+words[0]+" --help")
	}
	refused(t, dyad(t, "starr"), "starr", "dyad start")
	refused(t, dyad(t, "nonesuch"), "nonesuch", "dyad --help")
}

func TestVersion(t *testing.T) {
	var built struct {
		Version         string
		Modes, Catalogs []string
	}
	must(t, json.Unmarshal([]byte(dyad(t, "version", "--json").OK()), &built))
	contains(t, read(t, harness.Source(t, "Makefile")), "VERSION := "+built.Version+"\n")
	contains(t, dyad(t, "version").OK(), "dyad "+built.Version, "modes: "+strings.Join(built.Modes, ", "), "catalogs: embedded")
	equal(t, "--version", dyad(t, "--version").OK(), "dyad "+built.Version+"\n")
}

func TestAnInstalledTreeCanBeMoved(t *testing.T) {
	dir := t.TempDir()
	// -o: install the tree under test as it is.
	harness.Command(t, "make", "-o", "all", "install", "BUILD="+harness.Path(t), "PREFIX="+dir+"/first").In(harness.Source(t)).OK()
	moved := dir + "/moved here"
	must(t, os.Rename(dir+"/first", moved))
	for _, path := range strings.Fields(`lib/libdyad_wrapper.so lib/libdyad_client.so lib/libdyad_ctx.so lib/libdyad_fstream.so lib/libdyad.so
		include/dyad/client/dyad_client.h include/dyad/stream/dyad_stream_api.hpp include/dyad/dyad_config.hpp python/pydyad/py.typed`) {
		_, err := os.Stat(moved + "/" + path)
		must(t, err)
	}
	link := dir + "/dyad"
	must(t, os.Symlink(moved+"/bin/dyad", link))

	harness.EachCatalog(t, func(t *testing.T, catalog harness.Catalog) {
		g := harness.New(t, harness.Options{Catalog: catalog})
		a, b := g.Nodes[0], g.Nodes[1]
		for _, n := range g.Nodes {
			quiet(t, n.Command(link, "start", "--here", "data"))
		}
		reader := b.Command(link, "run", "cat", "data/f", "/proc/self/maps").Start()
		quiet(t, a.Command(link, "run", "sh", "-c", "echo hello > data/f"))
		contains(t, reader.OK(), "hello\n", moved+"/lib/libdyad_wrapper.so")
		contains(t, a.Command("readlink", "/proc/"+strconv.Itoa(a.PID())+"/exe").OK(), moved)
		quiet(t, a.Command(link, "stop"))
	})
}
