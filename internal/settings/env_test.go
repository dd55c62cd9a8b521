package settings

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// checkParser tries each spelling as it is, padded, and in upper case.
func checkParser[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		for _, typed := range []string{text, " " + text + " \r", strings.ToUpper(text)} {
			if got, err := parse(typed); err != nil || got != want {
				t.Errorf("%q gave %v, %v; want %v", typed, got, err, want)
			}
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q gave %v, %v; want an error that quotes it", text, got, err)
		}
	}
}

func TestSwitch(t *testing.T) {
	checkParser(t, Switch, map[string]bool{"1": true, "true": true, "yes": true, "on": true,
		"0": false, "false": false, "no": false, "off": false}, "", "2", "y", "enabled", "o n")
}

func TestDuration(t *testing.T) {
	checkParser(t, Duration, map[string]time.Duration{"90": 90 * time.Second, "90s": 90 * time.Second, "90 s": 90 * time.Second,
		"1.5m": 90 * time.Second, "1m30s": 90 * time.Second, "1m 30s": 90 * time.Second, "0.25": 250 * time.Millisecond,
		"250ms": 250 * time.Millisecond, "2h": 2 * time.Hour, "0": 0},
		"", "-1", "-1s", "soon", "s", "nan", "inf", "1,5m", "1 5", "1 .5m", "1d", "99999999999999")
}

func TestSize(t *testing.T) {
	checkParser(t, Size, map[string]int64{"0": 0, "4096": 4096, "7b": 7, "1k": 1 << 10, "512m": 512 << 20, "2g": 2 << 30,
		"2gb": 2 << 30, "2GiB": 2 << 30, "2 GiB": 2 << 30, "1.5t": 3 << 39, "1p": 1 << 50, "0.1k": 102,
		"9007199254740993": 1<<53 + 1, "9223372036854775807": 1<<63 - 1},
		"", "g", "-1", "-1k", "2x", "2gg", "2ib", "2 g b", "1,5g", "nan", "inf", "8192p", "9223372036854775808", "0.5", "1.5b", "0x1p4")
}

func TestCount(t *testing.T) {
	checkParser(t, Count, map[string]int{"0": 0, "4": 4, "010": 10}, "", "-1", "1.5", "four", "4294967296")
}

func TestOneOf(t *testing.T) {
	checkParser(t, OneOf("pull", "push"), map[string]string{"pull": "pull", "push": "push"}, "", "pu", "pull,push")
}

func TestModes(t *testing.T) {
	with := func(protocol string) func(string) (string, error) {
		return func(text string) (string, error) {
			modes, err := ParseModes(text, protocol)
			return modes.String(), err
		}
	}
	checkParser(t, with(""), map[string]string{"": "auto", "auto": "auto", "tcp": "tcp", "flux-rpc": "flux_rpc", "margo": "margo",
		"margo:na+sm://": "margo:na+sm", "ucx, tcp": "ucx,tcp", "ucx tcp,ucx": "ucx,tcp"}, "rdma", "margo:", "tcp:fast")
	checkParser(t, with(" NA+SM "), map[string]string{"margo,tcp": "margo:na+sm,tcp", "margo:ofi+tcp": "margo:ofi+tcp"})
	if modes, err := ParseModes("auto,tcp", ""); err == nil {
		t.Errorf("auto was taken as part of the list %v", modes)
	}
}

func TestFromList(t *testing.T) {
	got := FromList([]string{"A=1", "A= 2\r", "B=1", "B= ", "C", "D=x=y"})
	if want := (Env{"A": "2", "D": "x=y"}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func realTempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"1.5m", "2 GiB", "margo:na+sm://,tcp", "-0", "1e300p", "*.tmp:[", "/a\n/b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := Duration(text); err == nil {
			if again, err := Duration(d.String()); d < 0 || err != nil || again != d {
				t.Errorf("the time %v reads back as %v, %v", d, again, err)
			}
		}
		if size, _ := Size(text); size < 0 {
			t.Errorf("a size of %d", size)
		}
		modes, _ := ParseModes(text, "")
		for _, mode := range modes {
			if name, _, _ := strings.Cut(mode, ":"); !slices.Contains([]string{TCP, UCX, Margo, FluxRPC}, name) {
				t.Errorf("the mode %q", mode)
			}
		}
		p, _ := ParseProgram(Env{"DYAD_NO_WAIT": text, "DYAD_TASK_IN": text})
		for _, dir := range p.In {
			if dir != filepath.Clean("/"+dir) || dir == "/" {
				t.Errorf("the directory %q", dir)
			}
		}
	})
}
