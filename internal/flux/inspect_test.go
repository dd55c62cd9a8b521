//go:build flux

package flux

import (
	"strings"
	"testing"

	"dyad/internal/flux/fluxtest"
)

func TestInspect(t *testing.T) {
	for hosts, several := range map[string]bool{"a,a": false, "n[1-2]": true} {
		got, err := Inspect(fluxtest.Start(t, 2, "--test-hosts="+hosts).URI(1))
		if want := (Instance{Rank: 1, Size: 2, SeveralHosts: several, Version: Version()}); err != nil || got != want {
			t.Errorf("on %s: got %+v, %v; want %+v", hosts, got, err, want)
		}
	}
}

func TestInspectNamesAMissingBroker(t *testing.T) {
	socket := t.TempDir() + "/none"
	if _, err := Inspect("local://" + socket); err == nil || !strings.Contains(err.Error(), socket) {
		t.Errorf("got %v", err)
	}
}

func FuzzSeveralHosts(f *testing.F) {
	for list, want := range map[string]bool{
		"": false, "a": false, "a-b,a-b": false, "n[1,1]": false, "n1,n[1,1]": false, "n[1,1]-ib,n1-ib": false,
		"a,b": true, "n[1-2]": true, "n[1,1],m1": true, "n[1,3]": true,
	} {
		if severalHosts(list) != want {
			f.Errorf("%q: want %v", list, want)
		}
		f.Add(list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		if !strings.ContainsAny(list, ",[") && severalHosts(list) {
			t.Errorf("%q is one host", list)
		}
	})
}
