package journal

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func scan(t *testing.T, r io.Reader) (records []string, skipped int) {
	t.Helper()
	n, err := Scan(r, func(record []byte) error {
		records = append(records, string(record))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return records, int(n)
}

func frames(records []string) (b []byte) {
	for _, record := range records {
		b = Append(b, []byte(record))
	}
	return b
}

func TestFrameLayout(t *testing.T) {
	// e3069283 is the published check value of CRC-32C.
	if got := string(Append(nil, []byte("123456789"))); got != "\xad\xd7\x09\x00\x00\x00\x83\x92\x06\xe3123456789" {
		t.Errorf("got %q", got)
	}
}

func TestRecordsOfEverySizeComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	want := []string{"", strings.Repeat("x", MaxRecord)}
	for i := range 40 {
		want = append(want, strings.Repeat(string(rune('A'+i)), random.IntN(MaxRecord>>random.IntN(16))))
	}
	if got, skipped := scan(t, iotest.HalfReader(bytes.NewReader(frames(want)))); !slices.Equal(got, want) || skipped != 0 {
		t.Errorf("got %d of %d records and skipped %d bytes", len(got), len(want), skipped)
	}
}

func TestDamageCostsOneRecord(t *testing.T) {
	records := []string{"first", "other", "third"}
	const size = HeaderSize + 5
	for at := range 3 * size {
		cut := frames(records)[:at]
		torn := bytes.TrimRight(cut[at-at%size:], "\x00")
		if got, skipped := scan(t, bytes.NewReader(cut)); !slices.Equal(got, records[:at/size]) || skipped != len(torn) {
			t.Errorf("a cut at %d gave %q and skipped %d bytes", at, got, skipped)
		}
		want := slices.Delete(slices.Clone(records), at/size, at/size+1)
		for bit := range 8 {
			damaged := frames(records)
			damaged[at] ^= 1 << bit
			if got, skipped := scan(t, bytes.NewReader(damaged)); !slices.Equal(got, want) || skipped != size {
				t.Errorf("bit %d of byte %d gave %q and skipped %d bytes", bit, at, got, skipped)
			}
		}
	}
}

func TestFailuresEndTheScan(t *testing.T) {
	failure := errors.New("failure")
	if _, err := Scan(iotest.ErrReader(failure), nil); !errors.Is(err, failure) {
		t.Errorf("a failed read gave %v", err)
	}
	if _, err := Scan(bytes.NewReader(Append(nil, nil)), func([]byte) error { return failure }); !errors.Is(err, failure) {
		t.Errorf("a failed visit gave %v", err)
	}
}

func FuzzScan(f *testing.F) {
	f.Add(frames([]string{"a", "", "bc"}))
	f.Add([]byte("\xad\xd7\xff\xff\xff\xff\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		records, skipped := scan(t, bytes.NewReader(file))
		kept := len(frames(records))
		if kept+skipped > len(file) || kept+skipped < len(bytes.TrimRight(file, "\x00")) {
			t.Errorf("%d bytes kept and %d skipped, of %d", kept, skipped, len(file))
		}
	})
}
