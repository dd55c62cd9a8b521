package node

// This file guesses which files a program will open next.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// stepsBeforeAhead is how many even steps a program takes before the next files are fetched for it.
const stepsBeforeAhead = 3

// series follows one program in each order in which it may be going.
type series struct {
	pattern                     pattern
	index                       *index
	byNumber, byName, byVersion run
}

// run follows a program that takes even steps through some order.
type run struct {
	last, step int64
	// steps counts the even steps so far, and asked those past last that are
	// being fetched or have been.
	steps, asked int64
}

// visit takes the place of a file that has been opened. same says that it is in the order of the last.
func (r *run) visit(place int64, same bool) {
	if step := place - r.last; !same || step != r.step || step == 0 {
		*r = run{last: place, step: step}
	} else {
		r.last, r.steps, r.asked = place, r.steps+1, max(r.asked-1, 0)
	}
}

// order gives the name at a place, or none.
type order func(place int64) string

// pattern is a name with its last number taken out, as in frame_0041.dat.
type pattern struct {
	dir            *store.Dir
	prefix, suffix string
}

// splitNumber finds the last number in a name's last component, passing over
// an extension such as .h5.
func splitNumber(name string) (prefix, digits, suffix string) {
	const decimal = "0123456789"
	_, base := mirror.Split(name)
	stem := base
	if dot := strings.LastIndexByte(base, '.'); dot >= 0 && strings.Trim(base[dot+1:], decimal) != "" {
		stem = base[:dot]
	}
	dir := len(name) - len(base)
	end := dir + strings.LastIndexAny(stem, decimal) + 1
	prefix = strings.TrimRight(name[:end], decimal)
	return prefix, name[len(prefix):end], name[end:]
}

// visitNumber returns the order of the names that differ from a file's only in their number.
func (s *series) visitNumber(f store.File) order {
	prefix, digits, suffix := splitNumber(f.Name)
	number, err := strconv.ParseInt(digits, 10, 48)
	now := pattern{f.Dir, prefix, suffix}
	s.byNumber.visit(number, err == nil && now == s.pattern)
	s.pattern = now
	return func(number int64) string {
		width := 0
		if digits[0] == '0' {
			width = len(digits)
		}
		return fmt.Sprintf("%s%0*d%s", prefix, width, number, suffix)
	}
}

// visitIndex returns the longer of the runs through a directory, and its order.
// It returns none for a file that the index lacks.
func (s *series) visitIndex(x *index, e mirror.Entry) (*run, order) {
	_, base := mirror.Split(e.Name)
	byName, known := slices.BinarySearchFunc(x.files, base, func(f indexed, base string) int { return strings.Compare(f.base, base) })
	if !known || x.files[byName].version != e.Version {
		return nil, nil
	}
	s.byName.visit(int64(byName), x == s.index)
	s.byVersion.visit(int64(x.files[byName].age), x == s.index)
	if s.index = x; s.byName.steps > s.byVersion.steps {
		return &s.byName, x.byName
	}
	return &s.byVersion, x.byVersion
}

// index has the files of a directory in the order of their names, which is that
// of a listing, and of their versions, which is that of their publishing.
type index struct {
	dir   string
	files []indexed
	// oldestFirst holds places in files, and the age of each is its place here.
	oldestFirst []int32
	smallBytes  int64
}

type indexed struct {
	base    string
	version uint64
	age     int32
}

func newIndex(sp *store.Space, dir string, small int64) *index {
	x := &index{dir: dir, files: make([]indexed, 0, sp.CountFiles(dir))}
	sp.Children(dir, func(base string, item mirror.Item) {
		if item.Kind == mirror.File {
			x.files = append(x.files, indexed{base: base, version: item.Version})
		}
		if item.Size <= small {
			x.smallBytes += item.Size
		}
	})
	slices.SortFunc(x.files, func(a, b indexed) int { return strings.Compare(a.base, b.base) })
	x.oldestFirst = make([]int32, len(x.files))
	for i := range x.oldestFirst {
		x.oldestFirst[i] = int32(i)
	}
	slices.SortFunc(x.oldestFirst, func(a, b int32) int { return cmp.Compare(x.files[a].version, x.files[b].version) })
	for age, i := range x.oldestFirst {
		x.files[i].age = int32(age)
	}
	return x
}

func (x *index) byName(place int64) string {
	if place < 0 || place >= int64(len(x.files)) {
		return ""
	}
	return mirror.Join(x.dir, x.files[place].base)
}

func (x *index) byVersion(place int64) string {
	if place < 0 || place >= int64(len(x.files)) {
		return ""
	}
	return x.byName(int64(x.oldestFirst[place]))
}
