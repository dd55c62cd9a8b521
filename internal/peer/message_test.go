package peer

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"dyad/dtl"
	"dyad/internal/wire"
)

const (
	version1Request = "\x02\x03" + "\x08\x07\x06\x05\x04\x03\x02\x01" + "\xac\x02\x05" + "\x02n1\x01s\x03a/\xff"
	version2Request = "\x82" + "\x01\x02\x00\x00\x00\x00\x00\xff" + version1Request
	version1Reply   = "\x05" + "\x02\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "n2"
	version1Card    = `{"protocol":1,"node":"n1","run":"18446744073709551615","revision":2,"pid":3,"machine":"m","auto":true,` +
		`"control":"c","offers":[{"mode":"ucx","rails":["u"],"near":true},{"mode":"margo:na+sm","rails":["a","b"]}]}`
)

func TestVersion1Messages(t *testing.T) {
	want := Request{Get, AsOwner | MayRedirect, 0x0102030405060708, 300, 5, "n1", "s", "a/\xff", 0}
	if got, err := ParseRequest([]byte(version1Request)); got != want || err != nil || string(want.Append(nil)) != version1Request {
		t.Errorf("read %+v, %v and wrote %q", got, err, want.Append(nil))
	}
	if got := AppendText(nil, Redirect, "n2"); string(got) != version1Reply {
		t.Errorf("wrote the reply %q", got)
	}
}

func TestVersion2Request(t *testing.T) {
	want := Request{Get, AsOwner | MayRedirect, 0x0102030405060708, 300, 5, "n1", "s", "a/\xff", 0xff00000000000201}
	if got, err := ParseRequest([]byte(version2Request)); got != want || err != nil || string(want.Append(nil)) != version2Request {
		t.Errorf("read %+v, %v and wrote %q", got, err, want.Append(nil))
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	bad := [][]byte{[]byte("\x83" + version2Request[1:]), []byte(version2Request[:9] + version2Request)}
	for _, sound := range []string{version1Request, version2Request} {
		bad = append(bad, []byte(sound+"x"))
		for size := range len(sound) {
			bad = append(bad, []byte(sound[:size]))
		}
	}
	for _, r := range []Request{{}, {Op: 200}, {Op: Get, Offset: -1}, {Op: Get, Length: -1}, {Op: Get, Offset: math.MaxInt64, Length: 1}} {
		bad = append(bad, r.Append(nil))
	}
	for _, message := range bad {
		if r, err := ParseRequest(message); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%q gave %+v, %v", message, r, err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add([]byte(version1Request))
	f.Add([]byte(version2Request))
	f.Fuzz(func(t *testing.T, message []byte) {
		r, err := ParseRequest(message)
		if err != nil {
			return
		}
		if again, err := ParseRequest(r.Append(nil)); again != r || err != nil || r.Offset < 0 || r.Offset+r.Length < r.Offset {
			t.Errorf("%+v came back as %+v, %v", r, again, err)
		}
	})
}

// bundleOf answers a request with files whose bytes are their names, and lacks those of version 0.
func bundleOf(items string) ([]byte, error) {
	var reply dtl.Reply
	err := AnswerBundle(&Request{Op: Bundle, Name: items}, &reply, func(name string, version uint64) bool {
		return version != 0 && AppendSummed(&reply, int64(len(name)), func(p []byte) error { copy(p, name); return nil }) == nil
	})
	return reply.Head, err
}

func TestBundle(t *testing.T) {
	reply, err := bundleOf(BundleItem("first", 1) + BundleItem("absent", 0) + BundleItem("", 2) + BundleItem("last", 3))
	if head, _ := parseHead(reply); err != nil || head != (Head{Status: OK, Length: int64(len(reply) - headSize)}) {
		t.Fatalf("the reply starts with %+v: %v", head, err)
	}
	body, got := reply[headSize:], map[int]string{}
	err = EachInBundle(body, 4, func(i int, file []byte) { got[i] = string(file) })
	if want := (map[int]string{0: "first", 2: "", 3: "last"}); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, %v", got, err)
	}
	for at := range body {
		if EachInBundle(body[:at], 4, func(int, []byte) {}) == nil {
			t.Errorf("a cut at %d went unnoticed", at)
		}
		damaged := slices.Clone(body)
		damaged[at] ^= 4
		_ = EachInBundle(damaged, 4, func(i int, file []byte) {
			if string(file) != got[i] {
				t.Errorf("damage at %d made file %d %q", at, i, file)
			}
		})
	}
	if _, err := bundleOf(strings.Repeat(BundleItem("f", 1), MaxBundle+1)); !errors.Is(err, wire.ErrMalformed) {
		t.Errorf("too many files gave %v", err)
	}
}

func FuzzBundle(f *testing.F) {
	items := BundleItem("a", 1) + BundleItem("b", 0)
	reply, _ := bundleOf(items)
	f.Add([]byte(items))
	f.Add(reply[headSize:])
	f.Fuzz(func(t *testing.T, b []byte) {
		_ = EachInBundle(b, 2, func(_ int, file []byte) {
			if !bytes.Contains(b, file) {
				t.Errorf("the file %q is not in the reply", file)
			}
		})
		if reply, err := bundleOf(string(b)); err == nil && len(b) > 0 {
			if err := EachInBundle(reply[headSize:], 1, func(int, []byte) {}); err != nil {
				t.Errorf("the answer cannot be read: %v", err)
			}
		}
	})
}

func TestVersion1Card(t *testing.T) {
	card, err := ParseCard([]byte(version1Card))
	if again, _ := json.Marshal(card); err != nil || string(again) != version1Card {
		t.Fatalf("got %s, %v", again, err)
	}
	route := []byte(strings.Repeat("s", 32) + version1Card)
	if link, err := Direct(route, "margo", nil); err != nil || link.Addr != "a" || link.Audience != math.MaxUint64 {
		t.Errorf("got %+v, %v", link, err)
	}
	if _, err := Direct(route, "tcp", nil); err == nil || !strings.Contains(err.Error(), "runs ucx,margo:na+sm, not tcp") {
		t.Errorf("a mode that the node lacks gave %v", err)
	}
	if _, err := ParseCard([]byte(`{"protocol":200,"node":"n1"}`)); err == nil || !strings.Contains(err.Error(), "version 200") {
		t.Errorf("another protocol gave %v", err)
	}
}

func FuzzRoute(f *testing.F) {
	for _, card := range []string{version1Card, `{"protocol":1,"offers":[{"mode":"margo","rails":[]}]}`} {
		f.Add([]byte(strings.Repeat("s", 32) + card))
	}
	f.Fuzz(func(t *testing.T, route []byte) {
		if link, err := Direct(route, "margo", nil); (err == nil) != (link.Key != nil) {
			t.Errorf("got %+v, %v", link, err)
		}
	})
}
