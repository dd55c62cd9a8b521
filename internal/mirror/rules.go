package mirror

// This file has the rules of `dyad keep`. Those of every namespace are in the
// default namespace's log, which all nodes follow.

import (
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dyad/internal/settings"
)

// RuleID is a rule's place. A name can have one with a destination, and one with replicas.
type RuleID struct {
	Namespace, Name string
	Replicates      bool
}

// Rule says how what is published at or below a name is kept.
type Rule struct {
	RuleID
	// Serial orders the rules in one place. Of two, the higher counts, whichever comes first.
	Serial uint64
	// Dest is empty, and Replicas zero, once the rule has ended.
	Dest     string
	Replicas int
	Delete   bool
}

// Active reports whether the rule has not ended.
func (r Rule) Active() bool { return r.Dest != "" || r.Replicas > 0 }

// Covers reports whether the rule is for a name.
func (r Rule) Covers(namespace, name string) bool {
	_, below := Below(r.Name, name)
	return below && namespace == r.Namespace
}

// Meets reports whether the rule is for anything at or below a name.
func (r Rule) Meets(namespace, name string) bool {
	_, above := Below(name, r.Name)
	return r.Covers(namespace, name) || above && namespace == r.Namespace
}

// Root is the part of Dest that is the same for every node.
func (r Rule) Root() string {
	before, _, varies := strings.Cut(r.Dest, "{node}")
	if varies {
		return before[:max(strings.LastIndexByte(before, '/'), 1)]
	}
	return before
}

// Overlaps reports whether two rules cannot both hold. One that only changes the other's options can replace it.
func (r Rule) Overlaps(other Rule) bool {
	if !r.Active() || !other.Active() || r.Replicates != other.Replicates || r.RuleID == other.RuleID && r.Dest == other.Dest {
		return false
	}
	return r.Meets(other.Namespace, other.Name) || settings.Overlap(r.Dest, other.Dest)
}

// Entry returns the rule as an entry with that version.
func (r Rule) Entry(version uint64) Entry {
	e := Entry{Item: Item{Kind: Save, Version: version, Size: int64(r.Replicas)}, Name: r.Name, Ref: r.Serial, Text: r.Namespace + "\x00" + r.Dest}
	if r.Replicates {
		e.Kind = Replicate
	} else if r.Delete {
		e.Flags = Deletes
	}
	return e
}

// Rule undoes Rule.Entry.
func (e *Entry) Rule() Rule {
	namespace, dest, _ := strings.Cut(e.Text, "\x00")
	return Rule{RuleID{namespace, e.Name, e.Kind == Replicate}, e.Ref, dest, int(e.Size), e.Flags&Deletes != 0}
}

// IsRule reports whether the entry sets or ends a rule.
func (k Kind) IsRule() bool { return k == Save || k == Replicate }

func (r Rule) isSound() bool {
	return r.Namespace != "" && (r.Replicates && r.Dest == "" || !r.Replicates && r.Replicas == 0 && (r.Dest == "" || r.Dest[0] == '/'))
}

func (v *view) applyRule(e *Entry) unix.Errno {
	r := e.Rule()
	if r.Serial <= v.rules[r.RuleID].Serial {
		return ignored
	}
	for id, other := range v.rules {
		// A ledger may put back a rule that has replaced one which the log still has.
		if (id != r.RuleID || e.Flags&Replayed == 0) && r.Overlaps(other) {
			return unix.EEXIST
		}
	}
	v.rules[r.RuleID] = r
	return 0
}

// Rules returns the last rule of each place, also those that have ended.
func (m *Mirror) Rules() []Rule {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.view.rules))
}
