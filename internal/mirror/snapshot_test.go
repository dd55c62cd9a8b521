package mirror

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

// group writes a log as nodes would, each with an eye on the view.
type group struct {
	*view
	random   *rand.Rand
	log      [][]byte
	verdicts []Change
	version  uint64
	numbers  map[string]uint64
}

func newGroup(seed uint64) *group {
	return &group{view: newView("a"), random: rand.New(rand.NewPCG(seed, 0)), numbers: map[string]uint64{}}
}

func (g *group) add(e Entry) Entry {
	if g.version++; e.Version == 0 {
		e.Version = g.version
	}
	if e.IsRequest() {
		e.Sum = e.Version
	}
	g.numbers[e.Owner]++
	// A node restarts now and then.
	number := g.numbers[e.Owner]
	s := serial{1 + uint64(len(e.Owner))<<40 + number/3000<<8 + uint64((e.Owner + " ")[0]), number}
	g.log = append(g.log, e.Append(startBatch(nil, e.Owner, s)))
	for _, e := range g.admit(s, []Entry{e}) {
		g.verdicts = append(g.verdicts, g.apply(e))
	}
	return e
}

// do adds an entry of a node that has heard of every rename.
func (g *group) do(kind Kind, node, name, text string) Entry {
	return g.add(Entry{Item: Item{Kind: kind}, Owner: node, Name: name, Text: text, MovesSeen: 1 << 62})
}

func (g *group) settle(nodes ...string) {
	for _, node := range nodes {
		if g.generation > g.known(node).settled {
			g.add(Entry{Item: Item{Kind: Settled, Version: 1, Sum: g.starts[len(g.starts)-1]}, Owner: node, Ref: uint64(g.generation)})
		}
	}
}

func (g *group) addRandom(nodes []string) {
	pick := func(from []string) string { return from[g.random.IntN(len(from))] }
	some := func(flags ...Flags) Flags { return flags[g.random.IntN(len(flags))] }
	earlier := g.version - min(g.version, g.random.Uint64N(20))
	e := Entry{Item: Item{Kind: Kind(1 + g.random.IntN(int(EndLease))), Size: g.random.Int64N(3), Mtime: -5, Mode: 0o640},
		Owner: pick(nodes), Name: pick(fewNames), Text: pick(fewNames), Ref: earlier, MovesSeen: uint64(max(0, g.moveCount-g.random.IntN(3)))}
	switch current, _ := g.lookup(e.Name); e.Kind {
	case File:
		if e.Flags = some(0, Conditional, Strict, Detached, Replayed|Linked, Continued); e.Flags&Replayed != 0 {
			e.Version = 1 + earlier
		}
	case Withdraw, Claim, Remove:
		e.Ref = current.Version
	case Move:
		e.Flags = some(0, Strict, Exchange)
	case Dir, Begin:
		e.Flags = some(0, Exclusive|Strict)
	case End:
		for id := range g.begun {
			if e.Ref == earlier || id.version < e.Ref {
				e.Owner, e.Ref = id.owner, id.version
			}
		}
	case EndLease:
		e.Text = pick(nodes)
	}
	if g.random.IntN(3000) == 0 {
		e = Entry{Item: Item{Kind: Stop}}
	}
	g.add(e)
	g.settle(nodes...)
}

// describe has all that a view knows, in a form that can be compared.
func describe(v *view) map[string]any {
	all := map[string]any{"claims": v.claims, "withdrawn": v.withdrawn, "hidden": v.hidden, "stopped": v.stopped, "rounds": v.rounds,
		"events": v.events, "moves": fmt.Sprint(v.moves, v.moveCount), "begun": v.begun, "leases": v.leases, "tokens": v.tokens, "generations": v.generations}
	for node, m := range v.members {
		all["member "+node] = fmt.Sprint(*m)
	}
	for id, r := range v.runs {
		all[fmt.Sprint("run ", id)] = fmt.Sprint(*r)
	}
	v.top.walk(func(at place, s *stored, d *directory) bool {
		e := v.entry(at.name(), s)
		if d != nil {
			all["dir "+at.name()] = fmt.Sprint(e, s != nil && s.handled)
		} else {
			all["file "+at.name()] = fmt.Sprint(e, s.handled, slices.Sorted(slices.Values(v.aliases(at))), v.relinked[event{e.Owner, e.Version}] == s)
		}
		return true
	})
	return all
}

func replayed(t *testing.T, log [][]byte) (v *view, verdicts []Change) {
	r := replay{fresh: func() *view { return newView("a") }}
	r.restart()
	for _, batch := range log {
		entries, err := r.take(batch)
		must(t, err)
		for _, e := range entries {
			verdicts = append(verdicts, r.apply(e))
		}
	}
	return r.view, verdicts
}

func compacted(t *testing.T, log [][]byte) [][]byte {
	parts, err := Compact(t.Context(), slices.Values(log))
	must(t, err)
	return parts
}

func TestASnapshotMeansWhatItsLogDoes(t *testing.T) {
	g := newGroup(1)
	var snapshot [][]byte
	for round := range 40 {
		// Node c is down for a while.
		nodes := []string{"a", "b", "c"}[:2+bit(round < 5 || round > 25)]
		for g.log, g.verdicts = nil, nil; len(g.log) < 600; {
			g.addRandom(nodes)
		}
		log := slices.Concat(snapshot, g.log)
		_, verdicts := replayed(t, log)
		for i, want := range g.verdicts {
			slices.Sort(want.Aliases)
			if slices.Sort(verdicts[i].Aliases); !reflect.DeepEqual(verdicts[i], want) {
				t.Fatalf("round %d: got %+v, want %+v", round, verdicts[i], want)
			}
		}
		snapshot = compacted(t, log)
		v, _ := replayed(t, snapshot)
		checkTree(t, v)
		got, want := describe(v), describe(g.view)
		for what := range want {
			if !reflect.DeepEqual(got[what], want[what]) || len(got) != len(want) {
				t.Fatalf("round %d: %s: got %+v, want %+v", round, what, got[what], want[what])
			}
		}
	}
	if g.generation < 4 || !g.stopped {
		t.Errorf("the log has only %d generations, or no Stop", g.generation)
	}
}

// churn has nodes write, rename and remove files and task outputs, for some generations.
func (g *group) churn(generations generation, nodes ...string) {
	for end := g.generation + generations; g.generation < end; {
		node, dir := nodes[g.random.IntN(len(nodes))], fmt.Sprint("d", g.version)
		task := g.do(TaskBegin, node, dir, "")
		g.do(Dir, node, dir, "")
		g.do(File, node, dir+"/new", "")
		g.do(Move, node, dir+"/new", dir+"/f")
		g.add(Entry{Item: Item{Kind: TaskEnd}, Owner: node, Name: dir, Ref: task.Version})
		g.do(Remove, nodes[0], dir+"/f", "")
		g.do(RemoveDir, nodes[0], dir, "")
		g.settle(nodes...)
	}
}

func (v *view) remembered() int {
	count := len(v.withdrawn) + len(v.moves) + len(v.rounds) + len(v.runs) + len(v.hidden)
	for _, m := range v.members {
		count += len(m.displaced) + len(m.lost) + len(m.refused) + len(m.past)
	}
	return count
}

func TestWhatIsGoneIsForgottenEvenWhileANodeIsDown(t *testing.T) {
	g := newGroup(1)
	g.do(File, "down", "kept", "")
	g.churn(3, "a", "b")
	early := g.remembered()
	if g.churn(12, "a", "b"); g.remembered() > early+early/10 {
		t.Errorf("the view remembered %d things, and later %d", early, g.remembered())
	}
}

func TestANodeThatWasDownStillLearnsWhatBecameOfItsFiles(t *testing.T) {
	g := newGroup(1)
	removed := g.do(File, "a", "removed", "")
	g.do(File, "a", "d/f", "")
	g.do(File, "b", "other", "")
	g.do(Remove, "b", "removed", "")
	g.do(Move, "b", "d", "e")
	g.do(Move, "b", "other", "another")
	g.do(Move, "b", "e/f", "e/g")
	g.churn(4, "b")
	m := New(Config{Node: "a"})
	m.view, _ = replayed(t, compacted(t, g.log))
	missed, _ := m.Missed(0, 0)
	if !m.Lost(removed.Version) || !m.Displaced("removed", removed.Version) || missed[0].To != "e" || missed[1].To != "e/g" || missed[1].Logged != 2 {
		t.Errorf("it finds the renames %+v", missed[:2])
	}
	if m.Withdrawn("other") != 0 || !m.Forgotten("other", 3) || m.Newest("other") < 6 {
		t.Error("nothing says that a copy of a name that has gone is outdated")
	}
	removed.Flags, removed.MovesSeen = Replayed, 1<<62
	if g.add(removed); g.verdicts[len(g.verdicts)-1].Refusal == 0 {
		t.Error("a removed file came back")
	}
	if g.churn(3, "b", "a"); len(g.known("a").lost) > minEntries || g.moves[0].To == "e" {
		t.Error("all that is still kept once it has settled")
	}
}

func TestARemovalIsKeptForAnOwnerThatHasNotReturnedAfterAStop(t *testing.T) {
	g := newGroup(1)
	old := g.do(File, "a", "f", "")
	g.do(Stop, "", "", "")
	g.do(File, "b", "f", "")
	g.do(Remove, "b", "f", "")
	g.churn(4, "b")
	old.Flags = Replayed
	if g.add(old); g.verdicts[len(g.verdicts)-1].Refusal == 0 {
		t.Error("a removed file came back")
	}
	if g.churn(3, "b", "a"); len(g.hidden) > 0 || g.withdrawal("f") != 0 {
		t.Error("it is still kept once the owner has settled")
	}
}

func FuzzSnapshot(f *testing.F) {
	g := newGroup(1)
	for range 60 {
		g.addRandom([]string{"a", "b"})
	}
	f.Add(g.snapshot()[0][1:])
	f.Fuzz(func(t *testing.T, part []byte) {
		r := replay{fresh: func() *view { return newView("a") }}
		r.restart()
		_, _ = r.take(append([]byte{snapshotFormat}, part...))
		r.top.walk(func(at place, _ *stored, _ *directory) bool {
			if !staysInside(at.name()) {
				t.Errorf("%q leaves the directory", at.name())
			}
			return true
		})
		for _, batch := range g.log {
			entries, _ := r.take(batch)
			for _, e := range entries {
				r.apply(e)
			}
		}
	})
}
