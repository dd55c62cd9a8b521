package local

import (
	"encoding/hex"
	"slices"
	"testing"
)

var described = []Description{{Placeholder, 1, 2, -3, 0o100644, "n0"}, {}}

// The preload library reads these records as a struct.
func TestDescriptionsKeepTheirLayout(t *testing.T) {
	want := "0100000000000000" + "0200000000000000" + "fdffffffffffffff" + "a4810000" + "04000000" +
		hex.EncodeToString(make([]byte, 32)) + "6e300000"
	b := AppendDescriptions(nil, described)
	if got := hex.EncodeToString(b); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got, err := ParseDescriptions(b, len(described)); err != nil || !slices.Equal(got, described) {
		t.Errorf("they came back as %v, %v", got, err)
	}
	for length := range b {
		if _, err := ParseDescriptions(b[:length], len(described)); err == nil {
			t.Errorf("the first %d bytes passed for all", length)
		}
	}
}

func FuzzDescriptions(f *testing.F) {
	f.Add(AppendDescriptions(nil, described), len(described))
	f.Fuzz(func(t *testing.T, b []byte, count int) {
		all, err := ParseDescriptions(b, count)
		if err != nil {
			return
		}
		if again, err := ParseDescriptions(AppendDescriptions(nil, all), count); err != nil || !slices.Equal(again, all) {
			t.Errorf("%v came back as %v, %v", all, again, err)
		}
	})
}
