// Package text words names, sizes and counts for people.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Name returns a user's text as it is, or quoted if a byte of it could break a line, a table or a terminal.
func Name(name string) string {
	if utf8.ValidString(name) && !strings.HasPrefix(name, `"`) && !strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return name
	}
	return strconv.QuoteToGraphic(name)
}

// Exact is a string that keeps all its bytes in JSON, where it has the form of Name.
type Exact string

// MarshalText implements encoding.TextMarshaler.
func (e Exact) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Exact) UnmarshalText(encoded []byte) (err error) {
	name := string(encoded)
	if strings.HasPrefix(name, `"`) {
		name, err = strconv.Unquote(name)
	}
	*e = Exact(name)
	return err
}

func (e Exact) String() string { return Name(string(e)) }

// Bytes words a size.
func Bytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

// Seconds words a time, and none as a dash.
func Seconds(seconds float64) string {
	if seconds == 0 {
		return "-"
	}
	if seconds >= 0.9995 {
		return fmt.Sprintf("%.1f s", seconds)
	}
	return fmt.Sprintf("%.3g ms", seconds*1000)
}

// Clock words a moment: its time of day, and its date unless it is recent.
func Clock(t time.Time) string {
	if time.Since(t).Abs() > 12*time.Hour {
		return t.Local().Format(time.DateTime)
	}
	return t.Local().Format(time.TimeOnly)
}

// Count puts a number before a noun.
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List joins the first few of some things, of which there are count in all.
func List(things []string, count int) string {
	const most = 4
	if shown := min(len(things), most); shown < count {
		things = append(things[:shown:shown], fmt.Sprintf("%d more", count-shown))
	}
	if last := len(things) - 1; last > 0 {
		return strings.Join(things[:last], ", ") + " and " + things[last]
	}
	return strings.Join(things, "")
}
