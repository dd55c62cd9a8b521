package mirror

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func entry(kind Kind, owner, name string, version, ref uint64) Entry {
	return Entry{Item: Item{Kind: kind, Version: version}, Name: name, Owner: owner, Ref: ref}
}

func file(owner, name string, version uint64) Entry { return entry(File, owner, name, version, 0) }

func viewOf(log []Entry) *view {
	v := newView("")
	for _, e := range log {
		v.apply(e)
	}
	return v
}

func TestWhichVersionWins(t *testing.T) {
	publish := func(owner string, version uint64, flags Flags) Entry {
		e := file(owner, "f", version)
		e.Flags = flags
		return e
	}
	withdraw := func(owner string, version, ref uint64) Entry { return entry(Withdraw, owner, "f", version, ref) }
	claim := func(owner string, version, ref uint64) Entry { return entry(Claim, owner, "f", version, ref) }
	a5 := publish("a", 5, 0)
	for name, c := range map[string]struct {
		log  []Entry
		want uint64
	}{
		"the last publish, though its clock is behind":      {[]Entry{a5, publish("b", 3, 0)}, 3},
		"not a repeated older one of the same node":         {[]Entry{a5, publish("a", 6, 0), a5}, 6},
		"not a repeated one that was taken over":            {[]Entry{a5, publish("b", 6, 0), a5}, 6},
		"not a repeated one that was withdrawn":             {[]Entry{a5, withdraw("b", 6, 5), a5}, 0},
		"not one from a ledger that a slow clock took over": {[]Entry{a5, publish("b", 3, 0), publish("a", 5, Replayed)}, 3},
		"a new one of the former owner":                     {[]Entry{a5, publish("b", 9, 0), publish("a", 6, 0)}, 6},
		"not an older one from a ledger":                    {[]Entry{a5, publish("b", 3, Replayed)}, 5},
		"a newer one from a ledger":                         {[]Entry{a5, publish("b", 7, Replayed)}, 7},
		"a withdrawal by the owner":                         {[]Entry{a5, withdraw("a", 6, 0)}, 0},
		"a withdrawal of that very version":                 {[]Entry{a5, withdraw("b", 2, 5)}, 0},
		"not a withdrawal by a former owner":                {[]Entry{a5, publish("b", 6, 0), withdraw("a", 7, 5)}, 6},
		"not a repeated withdrawal":                         {[]Entry{a5, withdraw("a", 6, 5), publish("a", 7, 0), withdraw("a", 6, 5)}, 7},
		"not a withdrawn one from a ledger":                 {[]Entry{a5, withdraw("b", 2, 5), publish("a", 5, Replayed)}, 0},
		"the first claim":                                   {[]Entry{claim("a", 1, 0), claim("b", 2, 0), publish("b", 2, FromOrigin), publish("a", 1, FromOrigin)}, 1},
		"a claim that takes over from a dead node":          {[]Entry{claim("a", 1, 0), claim("b", 2, 1), publish("a", 1, FromOrigin), publish("b", 2, FromOrigin)}, 2},
		"a claim after one was given up":                    {[]Entry{claim("a", 1, 0), withdraw("a", 2, 1), claim("b", 3, 0), publish("b", 3, FromOrigin)}, 3},
		"a writer over the origin":                          {[]Entry{claim("b", 6, 0), a5, publish("b", 6, FromOrigin)}, 5},
		"not a claim that missed a publish":                 {[]Entry{a5, claim("b", 6, 0)}, 5},
	} {
		if got, _ := viewOf(c.log).lookup("f"); got.Version != c.want {
			t.Errorf("%s: got version %d, want %d", name, got.Version, c.want)
		}
	}
}

func TestOutcomes(t *testing.T) {
	begin := func(dir string, version uint64, writers int64) Entry {
		return Entry{Item: Item{Kind: TaskBegin, Version: version, Size: writers}, Name: dir}
	}
	end := func(dir string, task uint64, failure string) Entry {
		return Entry{Item: Item{Kind: TaskEnd, Version: task + 100}, Name: dir, Ref: task, Text: failure}
	}
	seal := func(dir string) Entry { return entry(Seal, "", dir, 200, 0) }
	on := func(node string, e Entry) Entry {
		e.Owner = node
		return e
	}
	open, sealed, failed := Outcome{}, Outcome{Sealed: true}, Outcome{Failure: "died"}
	for name, c := range map[string]struct {
		log  []Entry
		want Outcome
	}{
		"one writer":                       {[]Entry{begin("d", 1, 1), end("d", 1, "")}, sealed},
		"one of two":                       {[]Entry{begin("d", 1, 2), end("d", 1, "")}, open},
		"one of two, heard twice":          {[]Entry{begin("d", 1, 2), end("d", 1, ""), begin("d", 1, 2), end("d", 1, "")}, open},
		"two in turn":                      {[]Entry{begin("d", 1, 2), end("d", 1, ""), begin("d", 2, 2), end("d", 2, "")}, sealed},
		"two with the same version":        {[]Entry{on("a", begin("d", 1, 2)), on("b", begin("d", 1, 2)), on("a", end("d", 1, "")), on("b", end("d", 1, ""))}, sealed},
		"one that another node gave up on": {[]Entry{begin("d", 1, 1), on("b", end("d", 1, "died"))}, failed},
		"one that was only silent":         {[]Entry{begin("d", 1, 1), on("b", end("d", 1, "died")), end("d", 1, "")}, sealed},
		"an earlier round, heard again":    {[]Entry{begin("d", 1, 1), end("d", 1, ""), begin("d", 150, 1), end("d", 150, ""), begin("d", 1, 1)}, sealed},
		"more than announced":              {[]Entry{begin("d", 1, 1), begin("d", 2, 1), end("d", 1, "")}, open},
		"a late partner of one that died":  {[]Entry{begin("d", 1, 2), end("d", 1, "died"), begin("d", 2, 2), end("d", 2, "")}, failed},
		"a rerun after a failure":          {[]Entry{begin("d", 1, 1), end("d", 1, "died"), begin("d", 2, 1)}, open},
		"a seal by hand after a failure":   {[]Entry{begin("d", 1, 1), end("d", 1, "died"), seal("d")}, sealed},
		"a task after a seal":              {[]Entry{seal("d"), begin("d", 1, 1)}, open},
		"a seal at the top":                {[]Entry{seal("")}, sealed},
		"a seal beside it":                 {[]Entry{seal("d/e2")}, open},
		"a seal above a task that runs":    {[]Entry{begin("d/e", 1, 1), seal("d")}, open},
		"a new task above a sealed one":    {[]Entry{seal("d/e"), begin("d", 1, 1)}, open},
		"a seal below a task that runs on": {[]Entry{begin("d", 1, 1), seal("d/e")}, sealed},
	} {
		if got := viewOf(c.log).outcome("d/e/f"); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

var fewNames = []string{"a", "b", "a/a", "a/b", "a/b/c", "b/a/a/a"}

// randomLog is one node's publishes and withdrawals.
func randomLog(random *rand.Rand, length int) (log []Entry) {
	for version := range uint64(length) {
		e := entry([]Kind{File, Link, Withdraw, Withdraw}[random.IntN(4)], "n", fewNames[random.IntN(len(fewNames))], version+1, 0)
		if e.Kind == Link {
			e.Text = fewNames[random.IntN(len(fewNames))]
		}
		log = append(log, e)
	}
	return log
}

// checkTree requires each directory to be published or hold something, and each
// name to know its place.
func checkTree(t *testing.T, v *view) {
	t.Helper()
	v.top.walk(func(at place, s *stored, d *directory) bool {
		found, _ := v.find(at.name())
		if found != at || d != nil && (at.dir() != d || d.made == nil && d.empty()) {
			t.Fatalf("%q is an empty directory, or is not where it says", at.name())
		}
		if places := v.places[s]; d == nil && places != nil && !slices.Contains(places, at) {
			t.Fatalf("the file %q does not know that name", at.name())
		}
		return true
	})
}

func TestViewIsAMapOfNamesEvenIfBatchesRepeat(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	v, want := newView(""), map[string]Entry{}
	for log := randomLog(random, 5000); len(log) > 0; {
		batch := log[:min(len(log), 1+random.IntN(5))]
		log = log[len(batch):]
		for range 1 + random.IntN(2) {
			for _, e := range batch {
				v.apply(e)
				if want[e.Name] = e; e.Kind == Withdraw {
					delete(want, e.Name)
				}
			}
		}
		for _, name := range fewNames {
			if got, _ := v.lookup(name); got != want[name] {
				t.Fatalf("after %+v: got %+v, want %+v", batch, got, want[name])
			}
		}
		checkTree(t, v)
	}
}
