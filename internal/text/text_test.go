package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzNamesStayText(f *testing.F) {
	for _, name := range []string{"", "plain name", "größe", `"quoted"`, "a\nb", "\xff\x1b[2J", "\u202e"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if shown := Name(name); !utf8.ValidString(shown) || strings.ContainsFunc(shown, unicode.IsControl) {
			t.Errorf("%q is shown as %q", name, shown)
		}
		var back Exact
		encoded, _ := json.Marshal(Exact(name))
		if err := json.Unmarshal(encoded, &back); err != nil || string(back) != name {
			t.Errorf("%q comes back as %q, %v", name, string(back), err)
		}
	})
}

func TestWording(t *testing.T) {
	for got, want := range map[string]string{
		Name("größe 1"): "größe 1", Name("a\tb"): `"a\tb"`, Bytes(1023): "1023 B", Bytes(3 << 29): "1.5 GiB", Seconds(0.0021): "2.1 ms",
		Count(1, "file"): "1 file", List([]string{"a", "b"}, 2): "a and b", List([]string{"a", "b", "c", "d", "e"}, 9): "a, b, c, d and 5 more",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
