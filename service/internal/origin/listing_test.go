package origin

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestALargeListingTravelsInPages(t *testing.T) {
	var sent, got listing
	for i := range 100_000 {
		sent.entries = append(sent.entries, Entry{fmt.Sprintf("file-%08d", i), int64(i), -int64(i), unix.S_IFREG | 0o644, ""})
	}
	pages := 0
	for more := true; more; pages++ {
		var err error
		if more, err = got.addPage(sent.appendPage(nil, int64(len(got.entries)))); err != nil {
			t.Fatal(err)
		}
	}
	if pages < 2 || !slices.Equal(got.entries, sent.entries) {
		t.Errorf("%d of %d entries came in %d pages", len(got.entries), len(sent.entries), pages)
	}
}

func FuzzPages(f *testing.F) {
	seed := listing{entries: []Entry{{"a", 1, 2, unix.S_IFREG, ""}, {"b", 1, 2, unix.S_IFLNK, "a"}, {"c", 0, 0, unix.S_IFDIR, ""}}}
	f.Add(seed.appendPage(nil, 0))
	f.Fuzz(func(t *testing.T, page []byte) {
		var first, second listing
		if _, err := first.addPage(page); err != nil || len(page) > pageSize {
			return
		}
		if _, err := second.addPage(first.appendPage(nil, 0)); err != nil || !slices.Equal(first.entries, second.entries) {
			t.Errorf("%v came back as %v, %v", first.entries, second.entries, err)
		}
		if slices.ContainsFunc(first.entries, func(e Entry) bool { return e.Base == "" || e.Base == "." || e.Base == ".." }) {
			t.Errorf("a name of %v is no entry's", first.entries)
		}
	})
}
