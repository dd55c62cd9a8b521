package settings

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestParseProgram(t *testing.T) {
	got, err := ParseProgram(FromList([]string{"DYAD_PATH_PRODUCER=/out/", "DYAD_PATH_CONSUMER= /in//d\r", "DYAD_PATH_ORIGIN=/pfs",
		"DYAD_KVS_NAMESPACE=Job 1", "DYAD_CACHE_CAPACITY=2GB", "DYAD_TIMEOUT=1.5m", "DYAD_NO_WAIT=*.tmp: cache/ :", "DYAD_SERVICE_MUX=4",
		"DYAD_SHARED_STORAGE=Yes", "DYAD_ASYNC_PUBLISH=0", "DYAD_FSYNC_WRITE=on", "DYAD_IMMUTABLE=1", "DYAD_READ_AHEAD=off",
		"DYAD_TASK=ff", "DYAD_TASK_IN=/in/a\n/in/b", "DYAD_TASK_OUT=/out/c", "DYAD_TASK_PUBLISH=exit",
		"DYAD_DTL_MODE=MARGO", "DYAD_MARGO_PROTO=na+sm", "DYAD_KEY_DEPTH=any", "DYAD_KEY_BINS=thing", "DYAD_SYNC_CHECK=goes"}))
	must(t, err)
	want := Program{Producer: "/out", Consumer: "/in/d", Origin: "/pfs", Namespace: "Job 1", Capacity: 2 << 30, Timeout: 90 * time.Second,
		NoWait: []string{"*.tmp", "cache"}, ServiceMux: 4, SharedStorage: true, Fsync: true, Immutable: true, NoReadAhead: true,
		Task: 255, In: []string{"/in/a", "/in/b"}, Out: []string{"/out/c"}, PublishAtExit: true, Modes: Modes{"margo:na+sm"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestBadValueNamesItsVariable(t *testing.T) {
	for _, setting := range []string{"DYAD_PATH_PRODUCER=relative", "DYAD_PATH_CONSUMER=/a/..", "DYAD_KVS_NAMESPACE=a\tb",
		"DYAD_KVS_NAMESPACE=" + strings.Repeat("n", 201), "DYAD_CACHE_CAPACITY=lots", "DYAD_TIMEOUT=-1", "DYAD_NO_WAIT=a:[",
		"DYAD_SERVICE_MUX=x", "DYAD_SHARED_STORAGE=2", "DYAD_PATH_RELATIVE=2", "DYAD_REINIT=2",
		"DYAD_READ_AHEAD=2", "DYAD_SYNC_DEBUG=2", "DYAD_DTL_MODE=pigeon"} {
		key, _, _ := strings.Cut(setting, "=")
		if _, err := ParseProgram(FromList([]string{setting})); err == nil || !strings.HasPrefix(err.Error(), key+": ") {
			t.Errorf("%q gave %v", setting, err)
		}
	}
}

func TestHelloHasRealDirectoriesAndNothingForeign(t *testing.T) {
	dir := realTempDir(t)
	t.Chdir(dir)
	got, err := Env{"DYAD_PATH_PRODUCER": "out/", "DYAD_TIMEOUT": "5", "TOKEN": "private"}.Hello()
	must(t, err)
	if slices.Sort(got); !slices.Equal(got, []string{"DYAD_PATH_PRODUCER=" + dir + "/out", "DYAD_TIMEOUT=5"}) {
		t.Errorf("got %q", got)
	}
}
