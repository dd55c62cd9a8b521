package why

import (
	"regexp"
	"strings"

	"github.com/hbollon/go-edlib"

	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// maxCompared bounds the names that one is compared with.
const maxCompared = 5000

var leadingZeros = regexp.MustCompile(`(^|\D)0+(\d)`)

// speller finds published names that are spelled nearly like another. It holds
// the directories that it has read, each with its names by the numbers in them.
type speller map[place]map[string][]string

type place struct {
	space *store.Space
	dir   string
}

// numbers lists the values in a name. Names that differ in those are a series, and no slip: frame_7 is not close to frame_8, but to frame_007.
func numbers(name string) string {
	runs := strings.FieldsFunc(name, func(r rune) bool { return r < '0' || r > '9' })
	for i := range runs {
		runs[i] = strings.TrimLeft(runs[i], "0") + ","
	}
	return strings.Join(runs, "")
}

// closest returns a published name that differs from this in one part, or "".
func (s speller) closest(sp *store.Space, name string) string {
	dir, base := mirror.Split(name)
	for dir != "" && !sp.IsDir(dir) {
		dir, base = mirror.Split(dir)
	}
	if dir != "" {
		dir += "/"
	}
	best, least, rest := "", maxSlips(base)+1, name[len(dir)+len(base):]
	for _, other := range s.names(sp, strings.TrimSuffix(dir, "/"))[numbers(base)] {
		if slips := slips(base, other, least); slips < least {
			if _, published := sp.Lookup(dir + other + rest); published || sp.IsDir(dir+other+rest) {
				best, least = dir+other+rest, slips
			}
		}
	}
	return best
}

func (s speller) names(sp *store.Space, dir string) map[string][]string {
	if s[place{sp, dir}] == nil {
		var all []string
		sp.Children(dir, func(base string, _ mirror.Item) { all = append(all, base) })
		byNumbers := map[string][]string{}
		for _, base := range all {
			if key := numbers(base); len(byNumbers[key]) < maxCompared {
				byNumbers[key] = append(byNumbers[key], base)
			}
		}
		s[place{sp, dir}] = byNumbers
	}
	return s[place{sp, dir}]
}

func maxSlips(name string) int { return min(len(name)/4, 2) }

// slips counts the letters that are wrong, missing, extra or swapped, up to a limit. Case and leading zeros count for none.
func slips(a, b string, limit int) int {
	a, b = leadingZeros.ReplaceAllString(strings.ToLower(a), "$1$2"), leadingZeros.ReplaceAllString(strings.ToLower(b), "$1$2")
	if max(len(a)-len(b), len(b)-len(a)) >= limit {
		return limit
	}
	return edlib.OSADamerauLevenshteinDistance(a, b)
}
