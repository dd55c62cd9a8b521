package mirror

import (
	"encoding/hex"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

// A batch of format 1, which every later release must read. Each line is a
// kind, flags, name, version, size, time, sum, mode, reference and text.
var (
	version1Batch, _ = hex.DecodeString(strings.ReplaceAll("01 026e31"+
		"01 03 03642fff 0100000000000010 ac02 fbffffffffffffff 1032547698badcfe a003 00 00"+
		"02 04 016c     0200000000000000 00   0000000000000000 0000000000000000 ff03 00 0164"+
		"03 00 0177     0300000000000000 00   0000000000000000 0000000000000000 00   01 00"+
		"04 00 0163     0400000000000000 00   0000000000000000 0000000000000000 00   00 00"+
		"05 00 0164     0500000000000000 02   0000000000000000 0000000000000000 00   00 00"+
		"06 00 0164     0600000000000000 00   0000000000000000 0000000000000000 00   05 0464696564"+
		"07 00 00       0700000000000000 00   0000000000000000 0000000000000000 00   00 00", " ", ""))
	version1Entries = []Entry{
		{Item{1<<60 + 1, 300, -5, 0xfedcba9876543210, 0o640, File, Summed | FromOrigin}, "d/\xff", "n1", 0, "", 0},
		{Item{Version: 2, Mode: 0o777, Kind: Link, Flags: Replayed}, "l", "n1", 0, "d", 0},
		{Item{Version: 3, Kind: Withdraw}, "w", "n1", 1, "", 0},
		{Item{Version: 4, Kind: Claim}, "c", "n1", 0, "", 0},
		{Item{Version: 5, Size: 2, Kind: TaskBegin}, "d", "n1", 0, "", 0},
		{Item{Version: 6, Kind: TaskEnd}, "d", "n1", 5, "died", 0},
		{Item{Version: 7, Kind: Seal}, "", "n1", 0, "", 0},
	}
)

func encode(entries ...Entry) []byte {
	batch := StartBatch(nil, entries[0].Owner)
	for _, e := range entries {
		batch = e.Append(batch)
	}
	return batch
}

func decode(batch []byte) (entries []Entry, err error) {
	err = ParseBatch(batch, func(e Entry) { entries = append(entries, e) })
	return entries, err
}

func TestVersion1Batch(t *testing.T) {
	if got, err := decode(version1Batch); err != nil || !slices.Equal(got, version1Entries) {
		t.Errorf("read %+v, %v", got, err)
	}
	if got, err := decode(encode(version1Entries...)); err != nil || !slices.Equal(got, version1Entries) {
		t.Errorf("its entries came back as %+v, %v", got, err)
	}
	for size := range version1Batch {
		if got, _ := decode(version1Batch[:size]); !slices.Equal(got, version1Entries[:len(got)]) || len(got) == len(version1Entries) {
			t.Errorf("the first %d bytes gave %+v", size, got)
		}
	}
}

func TestOtherVersionIsRefusedByName(t *testing.T) {
	if got, err := decode(slices.Concat([]byte{6}, version1Batch[1:])); got != nil || err == nil || !strings.Contains(err.Error(), "format 6") {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadEntryIsLeftOutAlone(t *testing.T) {
	good := file("a", "a b/.x/..y/\xff/"+strings.Repeat("n", 255), 1)
	bad := []Entry{file("a", "f", 0), file("a", "f", 1<<63), entry(0, "a", "f", 1, 0), entry(Move, "a", "f", 1, 0), entry(Remove, "a", "", 1, 0), entry(Replicate+1, "a", "f", 1, 0), entry(Save, "a", "f", 1, 0), entry(Seal, "a", "..", 1, 0),
		{Item: Item{Kind: File, Version: 1, Size: -1}, Name: "f"}}
	for _, name := range []string{"", "/f", "f/", "a//b", ".", "a/../b", "a\x00", "d/.dyad-tmp-1", strings.Repeat("n", 256), strings.Repeat("n/", 2048) + "n"} {
		bad = append(bad, file("a", name, 1))
	}
	for _, target := range []string{"", "/etc", "../..", "other/../x", "a\x00"} {
		bad = append(bad, Entry{Item: Item{Kind: Link, Version: 1}, Name: "d/l", Text: target})
	}
	for _, e := range bad {
		if got, err := decode(encode(good, e, good)); err == nil || !slices.Equal(got, []Entry{good, good}) {
			t.Errorf("%.20q to %q gave %d entries, %v", e.Name, e.Text, len(got), err)
		}
	}
}

func TestSetIDBitsDoNotTravel(t *testing.T) {
	e := file("a", "f", 1)
	e.Mode = 0o6755
	if got, err := decode(encode(e)); err != nil || got[0].Mode != 0o755 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestLinksThatStayInside(t *testing.T) {
	for _, target := range []string{"f", "..", "../f", "./../e//f/"} {
		if !LinkStaysInside("d/l", target) {
			t.Errorf("%q was refused", target)
		}
	}
}

func FuzzBatch(f *testing.F) {
	f.Add(version1Batch)
	f.Add(encode(randomLog(rand.New(rand.NewPCG(1, 1)), 10)...))
	f.Add(encode(randomRequests(rand.New(rand.NewPCG(1, 1)), 30)...))
	f.Fuzz(func(t *testing.T, batch []byte) {
		entries, _ := decode(batch)
		v := newView("n")
		for _, e := range entries {
			dir, _ := Split(e.Name)
			if e.Name != path.Clean("/" + e.Name)[1:] || e.Kind == Link && e.Flags&(Outside|Rooted) == 0 && !strings.HasPrefix(path.Join("/\x00", dir, e.Text)+"/", "/\x00/") {
				t.Errorf("%+v leaves the directory", e)
			}
			if again, err := decode(encode(e)); err != nil || again[0] != e {
				t.Errorf("%+v came back as %+v, %v", e, again, err)
			}
			v.apply(e)
		}
		checkTree(t, v)
	})
}
