package mirror

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

func requested(kind Kind, owner, name, text string, version uint64, flags Flags) Entry {
	return Entry{Item: Item{Kind: kind, Version: version, Sum: version, Flags: flags | Strict}, Name: name, Text: text, Owner: owner}
}

func randomRequests(random *rand.Rand, length int) (log []Entry) {
	name := func() string { return fewNames[random.IntN(len(fewNames))] }
	for version := uint64(1); len(log) < length; version++ {
		e := requested([]Kind{File, Dir, Dir, Move, Move, HardLink, Remove, RemoveDir}[random.IntN(8)], "n", name(), "", version, 0)
		switch e.MovesSeen = 1 << 62; e.Kind {
		case Dir:
			e.Flags |= Exclusive
		case Move:
			e.Text, e.Flags = name(), e.Flags|[]Flags{0, 0, Exclusive, Exchange}[random.IntN(4)]
		case HardLink:
			e.Text = name()
		}
		log = append(log, e)
	}
	return log
}

// onDisk does in a directory what an entry stands for.
func onDisk(root string, e Entry) (errno unix.Errno) {
	from, to := root+"/"+e.Name, root+"/"+e.Text
	var err error
	switch e.Kind {
	case File:
		err = os.WriteFile(from, strconv.AppendUint(nil, e.Version, 10), 0o600)
	case Dir:
		err = unix.Mkdir(from, 0o700)
	case Move:
		err = unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, map[Flags]uint{Exclusive: unix.RENAME_NOREPLACE, Exchange: unix.RENAME_EXCHANGE}[e.Flags&^Strict])
	case HardLink:
		err = unix.Link(from, to)
	case Remove:
		err = unix.Unlink(from)
	default:
		err = unix.Rmdir(from)
	}
	errors.As(err, &errno)
	return errno
}

func TestTheLogDecidesAsTheKernelDoes(t *testing.T) {
	root, v := t.TempDir(), newView("n")
	for _, e := range randomRequests(rand.New(rand.NewPCG(2, 2)), 2000) {
		want := onDisk(root, e)
		if e.Kind == File && want == unix.ENOENT {
			continue // a file's entry comes with its directories
		}
		if got := v.apply(e).Refusal; got != want {
			t.Fatalf("%+v gave %v, want %v", e, got, want)
		}
		checkTree(t, v)
		inView, inDir := map[string]string{}, map[string]string{}
		v.top.walk(func(at place, s *stored, d *directory) bool {
			if inView[at.name()] = ""; d == nil {
				inView[at.name()] = strconv.FormatUint(s.Version, 10)
			}
			return true
		})
		must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if text, _ := os.ReadFile(path); path != root {
				inDir[path[len(root)+1:]] = string(text)
			}
			return err
		}))
		if !maps.Equal(inView, inDir) {
			t.Fatalf("after %+v the view has %v, and the directory %v", e, inView, inDir)
		}
	}
}

func TestAReportFollowsTheRenamesThatItsNodeHadNotSeen(t *testing.T) {
	seen := func(moves uint64, e Entry) Entry {
		e.MovesSeen = moves
		return e
	}
	move := func(from, to string) Entry {
		e := requested(Move, "b", from, to, 50, 0)
		e.Flags = 0
		return e
	}
	for name, c := range map[string]struct {
		log  []Entry
		want map[string]uint64
	}{
		"into a directory":    {[]Entry{file("a", "d/f", 1), move("d", "e"), seen(0, file("a", "d/g", 2))}, map[string]uint64{"e/f": 1, "e/g": 2, "d/g": 0}},
		"unless it had seen":  {[]Entry{file("a", "d/f", 1), move("d", "e"), seen(1, file("a", "d/g", 2))}, map[string]uint64{"e/g": 0, "d/g": 2}},
		"with its own file":   {[]Entry{file("a", "f", 1), move("f", "g"), seen(0, file("a", "f", 2))}, map[string]uint64{"g": 2, "f": 0}},
		"not with another's":  {[]Entry{file("c", "f", 1), move("f", "g"), seen(0, file("a", "f", 2))}, map[string]uint64{"g": 1, "f": 2}},
		"replaced by its own": {[]Entry{file("a", "f", 1), move("f", "g"), seen(0, file("a", "g", 2))}, map[string]uint64{"g": 1}},
		"and back after a stop": {[]Entry{file("b", "f", 9), file("a", "d/f", 1), entry(Withdraw, "b", "f", 10, 9), move("d/f", "f"), entry(Stop, "", "", 1, 0),
			seen(1, Entry{Item: Item{Kind: File, Version: 1, Flags: Replayed}, Name: "f", Owner: "a"})}, map[string]uint64{"f": 1}},
	} {
		v := viewOf(c.log)
		for file, want := range c.want {
			if got, _ := v.lookup(file); got.Version != want {
				t.Errorf("%s: %s has version %d, want %d", name, file, got.Version, want)
			}
		}
	}
}

func TestRepeatsCountOnce(t *testing.T) {
	v := viewOf([]Entry{file("a", "f", 1), file("a", "g", 2)})
	swap := requested(Move, "a", "f", "g", 3, Exchange)
	v.apply(swap)
	swap.Version++
	v.apply(swap)
	if got, _ := v.lookup("f"); got.Version != 2 || !v.hasToken(swap.Sum) {
		t.Errorf("after one exchange that was asked twice, f has version %d", got.Version)
	}

	first, second, third := file("a", "1", 5), file("a", "2", 6), file("a", "3", 7)
	first.Flags, second.Flags = Continued, Continued
	for _, c := range []struct {
		number      uint64
		batch, want []Entry
	}{{1, []Entry{swap, first}, []Entry{swap}}, {1, []Entry{swap, first}, nil}, {2, []Entry{second}, nil}, {3, []Entry{third}, []Entry{first, second, third}}} {
		if got := v.admit(serial{7, c.number}, c.batch); !slices.Equal(got, c.want) {
			t.Errorf("batch %d put %+v into effect", c.number, got)
		}
	}
}
