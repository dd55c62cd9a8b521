package settings

import (
	"os"
	"strings"
	"testing"
)

func locate(t *testing.T, env Env) Place {
	t.Helper()
	place, err := Locate(env)
	must(t, err)
	return place
}

// The C library works out the same paths, so they can never change.
func TestSocketPaths(t *testing.T) {
	place := locate(t, Env{"DYAD_STATE_DIR": "/no-such-state/", "DYAD_GROUP": "/no-such-group/", "DYAD_NODE": "n1"})
	if want := "/no-such-state/b7c7bdad1158f711-n1/socket"; place.Socket() != want || place.Private {
		t.Errorf("got %+v, want the socket %s", place, want)
	}
	place = locate(t, Env{"FLUX_URI": "local:///run/flux/local-3", "DYAD_GROUP": "/no-such-group"})
	if place.Socket() != "/run/flux/local-3.dyad/socket" || place.Group != "" {
		t.Errorf("Flux should win over DYAD_GROUP: %+v", place)
	}
}

func TestDefaultPlaceIsPrivateAndNamedForTheHost(t *testing.T) {
	host, err := os.Hostname()
	must(t, err)
	if place := locate(t, Env{"DYAD_STATE_DIR": t.TempDir()}); !place.Private || place.Node != host {
		t.Errorf("got %+v", place)
	}
}

func TestSpellingsOfOneGroupAgree(t *testing.T) {
	dir := realTempDir(t)
	must(t, os.Symlink(".", dir+"/link"))
	t.Chdir(dir)
	want := locate(t, Env{"DYAD_GROUP": dir + "/g"})
	must(t, os.Mkdir("g", 0o700))
	for _, group := range []string{"g", "./g/", "link/g", dir + "//g"} {
		if got := locate(t, Env{"DYAD_GROUP": group}); got != want {
			t.Errorf("%q gave %+v, want %+v", group, got, want)
		}
	}
}

func TestAJobsLinkLeadsToItsGroup(t *testing.T) {
	base, group := realTempDir(t), realTempDir(t)
	must(t, os.Symlink(group, base+"/job-7"))
	must(t, os.Symlink(group+"/gone", base+"/job-8"))
	for _, c := range []struct {
		env  Env
		want string
	}{
		{Env{"SLURM_JOB_ID": "7"}, group},
		{Env{"PBS_JOBID": "7"}, group},
		{Env{"SLURM_JOB_ID": "7", "DYAD_GROUP": "/no-such-group"}, "/no-such-group"},
		{Env{"SLURM_JOB_ID": "8"}, base + "/group"},
		{Env{}, base + "/group"},
	} {
		c.env["DYAD_STATE_DIR"] = base
		if place := locate(t, c.env); place.Group != c.want || place.Private != (c.want == base+"/group") {
			t.Errorf("%v gave %+v", c.env, place)
		}
	}
}

func TestBadNodeNames(t *testing.T) {
	for _, node := range []string{"a/b", "..", "a\nb", strings.Repeat("n", 101)} {
		if _, err := Locate(Env{"DYAD_NODE": node}); err == nil || !strings.Contains(err.Error(), "DYAD_NODE") {
			t.Errorf("%q gave %v", node, err)
		}
	}
}

func TestPrepareRefusesWhatOthersControl(t *testing.T) {
	base := t.TempDir()
	place := locate(t, Env{"DYAD_STATE_DIR": base})
	must(t, place.Prepare())
	if info, err := os.Stat(place.StateDir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the state directory is %v, %v", info, err)
	}
	must(t, os.Chmod(base, 0o777|os.ModeSticky))
	must(t, place.Prepare())
	must(t, os.Chmod(base, 0o777))
	if place.Prepare() == nil {
		t.Error("a directory in which anybody can rename was accepted")
	}
	must(t, os.Chmod(base, 0o700))
	if os.Getuid() == 0 {
		must(t, os.Chown(place.StateDir, 65534, 65534))
		if place.Prepare() == nil {
			t.Error("another user's directory was accepted")
		}
	}
}
