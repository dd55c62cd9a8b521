package mirror

import (
	"maps"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRulesAreOrderedRefusedAndKeptInSnapshots(t *testing.T) {
	out, inner := RuleID{Namespace: "dyad", Name: "out"}, RuleID{Namespace: "dyad", Name: "out/inner"}
	replicas := Rule{RuleID: RuleID{"dyad", "out", true}, Serial: 1, Replicas: 2}
	g := newGroup(1)
	for _, step := range []struct {
		Rule
		verdict unix.Errno
	}{
		{Rule{RuleID: out, Serial: 2, Dest: "/a"}, 0},
		{replicas, 0},
		{Rule{RuleID: out, Serial: 1}, ignored},
		{Rule{RuleID: out, Serial: 3, Dest: "/b"}, unix.EEXIST},
		{Rule{RuleID: inner, Serial: 3, Dest: "/b"}, unix.EEXIST},
		{Rule{RuleID: RuleID{Namespace: "other"}, Serial: 3, Dest: "/a/below"}, unix.EEXIST},
		{Rule{RuleID: out, Serial: 4}, 0},
		{Rule{RuleID: inner, Serial: 5, Dest: "/b", Delete: true}, 0},
	} {
		e := step.Entry(0)
		e.Owner = "a"
		if g.add(e); g.verdicts[len(g.verdicts)-1].Refusal != step.verdict {
			t.Errorf("%+v: got %v, want %v", step.Rule, g.verdicts[len(g.verdicts)-1].Refusal, step.verdict)
		}
	}
	want := map[RuleID]Rule{out: {RuleID: out, Serial: 4}, replicas.RuleID: replicas, inner: {RuleID: inner, Serial: 5, Dest: "/b", Delete: true}}
	if v, _ := replayed(t, compacted(t, g.log)); !maps.Equal(v.rules, want) {
		t.Errorf("the snapshot has %+v", v.rules)
	}
}

// Format 4 differs only in its number, and in having no rules.
func TestFormat4IsRead(t *testing.T) {
	g := newGroup(1)
	g.do(File, "a", "f", "")
	for _, log := range [][][]byte{g.log, compacted(t, g.log)} {
		log = slices.Clone(log)
		for i := range log {
			log[i] = append([]byte{log[i][0]&0x80 | 4}, log[i][1:]...)
		}
		v, _ := replayed(t, log)
		if e, _ := v.lookup("f"); e.Owner != "a" {
			t.Errorf("the log that starts with %#x gave %+v", log[0][0], e)
		}
	}
}
