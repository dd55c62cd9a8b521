package bindings

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dyad/internal/settings"
	"dyad/test/harness"
)

// readInGo prints what testdata/settings.c does. A value that the service
// would reject counts as unset, as it does in C.
func readInGo(environ []string) (string, error) {
	env := settings.FromList(environ)
	place, err := settings.Locate(env)
	list, helloErr := env.Hello()
	hello := settings.FromList(list)
	immutable, _ := settings.Get(env, "DYAD_IMMUTABLE", settings.Switch)
	timeout, _ := settings.Get(env, "DYAD_TIMEOUT", settings.Duration)
	return fmt.Sprintf("%s\n%s\n%s\n%v\n%d\n", place.StateDir, hello["DYAD_PATH_PRODUCER"], hello["DYAD_PATH_CONSUMER"],
		immutable, (timeout + time.Millisecond - 1).Milliseconds()), cmp.Or(err, helloErr)
}

// No Go may run in a user's process, so this code exists in both languages.
func TestCAndGoReadTheVariablesAlike(t *testing.T) {
	stub, _ := filepath.Glob(harness.Source(t, "bindings/stub/*.c"))
	program := harness.Compile(t, harness.Source(t, "test/bindings/testdata/settings.c"), append(stub, "-D_GNU_SOURCE", "-ldl")...)

	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = cmp.Or(os.MkdirAll(dir+"/a/b", 0o700), os.Mkdir(dir+"/state", 0o700), os.Mkdir(dir+"/launched", 0o700))
	}
	for link, target := range map[string]string{"link": "a/b", "dangling": "not/yet", "loop": "loop",
		"state/job-7": "../a", "state/job-8": "../gone", "launched/job": dir + "/link"} {
		err = cmp.Or(err, os.Symlink(target, dir+"/"+link))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)

	cases := [][]string{
		{},
		{"FLUX_URI=local:///run/flux/local-3", "DYAD_GROUP=a"},
		{"FLUX_URI= local:///run/flux/local \n"},
		{"FLUX_URI=ssh://far/run/flux/local", "DYAD_STATE_DIR=state"},
		{"DYAD_STATE_DIR=state", "SLURM_JOB_ID=7"},
		{"DYAD_STATE_DIR=state", "SLURM_JOB_ID= ", "PBS_JOBID=7"},
		{"DYAD_STATE_DIR=state", "SLURM_JOB_ID=8", "PBS_JOBID=7"},
		{"DYAD_STATE_DIR=state", "SLURM_JOB_ID=7", "DYAD_GROUP=link"},
		{"DYAD_STATE_DIR=launched"},
		{"DYAD_STATE_DIR=launched", "SLURM_JOB_ID=9"},
	}
	paths := []string{"", " ", "a", " a/b/\r", "./a//b/.", "link", "link/..", "link/../new", "link/new/deeper", "dangling",
		"dangling/f", dir + "/link", "loop", "with space", "caf\xe9", strings.Repeat("n", 256)}
	for key, values := range map[string][]string{
		"DYAD_GROUP":         paths,
		"DYAD_STATE_DIR":     paths,
		"DYAD_PATH_PRODUCER": paths,
		"DYAD_PATH_CONSUMER": paths,
		"DYAD_NODE":          {"", "n1", "\tn 1 "},
		"DYAD_IMMUTABLE":     {"", "1", "0", "true", " Yes ", "ON", "off", "no", "FALSE", "2", "y", "o n", "truetruetrue"},
		"DYAD_TIMEOUT": {"", "0", "0s", "90", "90s", " 90 S\r", "1.5m", "1m30s", "1m 30s", "1 m 30 s", "0.25", ".5", "5.", "250ms", "2h",
			"1h1m1s1ms1us1ns", "1ns", "0.1ns", "1500µs", "1500μs", "0.3", "1.1", "+5s", "+5", "-0s", "-1", "-1s", "1m30", "1 5", "1 .5m",
			"1.2.3", ".", ".s", "s", "1d", "1sec", "1e3", "1,5m", "soon", "inf", "2000000h", "3000000h", "99999999999999"},
	} {
		for _, value := range values {
			cases = append(cases, []string{key + "=" + value})
		}
	}
	// Either may reach the socket's directory through a link.
	comparable := func(lines string) string {
		first, rest, _ := strings.Cut(lines, "\n")
		first, err := settings.RealPath(first)
		return fmt.Sprint(first, err, "\n", rest)
	}
	for _, environ := range cases {
		cmd := harness.Command(t, program).In(dir)
		cmd.Env = append([]string{"LANG=C"}, environ...)
		inC := cmd.Run()
		inGo, err := readInGo(environ)
		if (err != nil) != (inC.Status != 0) || err == nil && comparable(inGo) != comparable(inC.Stdout) {
			t.Errorf("%q:\nGo gave %q, %v\nC gave  %q, status %d", environ, inGo, err, inC.Stdout, inC.Status)
		}
	}
}
