package wire

import (
	"errors"
	"math"
	"testing"
)

const sample = "\x07" + "\xac\x02" + "\x08\x07\x06\x05\x04\x03\x02\x01" + "\x03a\x00\xff"

func TestEncodings(t *testing.T) {
	if got := AppendText(AppendWord(AppendNumber([]byte{7}, 300), 0x0102030405060708), "a\x00\xff"); string(got) != sample {
		t.Errorf("got %q, want %q", got, sample)
	}
	r := NewReader([]byte(sample))
	if r.Byte() != 7 || r.Number() != 300 || r.Word() != 0x0102030405060708 || r.Text() != "a\x00\xff" || r.More() || r.Err() != nil {
		t.Errorf("misread, with %q left: %v", r.Rest(), r.Err())
	}
}

func TestEveryCutIsNoticed(t *testing.T) {
	for size := range len(sample) {
		r := NewReader([]byte(sample[:size]))
		r.Byte()
		r.Number()
		r.Word()
		if text := r.Text(); text != "" || r.More() || !errors.Is(r.Err(), ErrMalformed) {
			t.Errorf("%d bytes gave %q, %v", size, text, r.Err())
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte(sample), []byte{0, 1, 2, 3})
	f.Add(AppendNumber(nil, math.MaxUint64), []byte{3, 0})
	f.Fuzz(func(t *testing.T, message, fields []byte) {
		r := NewReader(message)
		read := []func() uint64{func() uint64 { return uint64(r.Byte()) }, r.Number, r.Word, func() uint64 { return uint64(len(r.Bytes())) }}
		for _, field := range fields {
			before := len(r.Rest())
			value := read[field%4]()
			if r.Err() != nil && (value != 0 || r.More()) || r.Err() == nil && len(r.Rest()) >= before {
				t.Fatalf("field %d gave %d, %v and left %d of %d bytes", field%4, value, r.Err(), len(r.Rest()), before)
			}
		}
	})
}
