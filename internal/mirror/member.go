package mirror

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

// member is what a view knows of a node that has written to the log. Most of it
// is for that node, should it have been down: it tells what became of its files.
type member struct {
	// highest is its highest version so far.
	highest uint64
	// away is set from a Stop until its next entry.
	away bool
	// settled is the generation whose start its ledger has caught up with.
	settled generation

	// displaced holds, by a hash of the name, its last version that was withdrawn or taken
	// over. The log, not the versions, says which came last, so that must never come back.
	displaced map[uint64]dated[uint64]
	// lost holds its versions that no name has any more, other than those that it has
	// rewritten itself, and refused the verdicts on its entries.
	lost    map[uint64]generation
	refused map[uint64]dated[unix.Errno]
	// hidden holds hashes of the names that it had when the group last stopped, in stopped.
	hidden  []uint64
	stopped generation
	// past says what highest and away were during the renames up to the number noted.
	past  []dated[standing]
	noted int
}

// standing is a member's state during the renames up to a number.
type standing struct {
	moves   int
	highest uint64
	away    bool
}

// member makes a node a member, if it is none.
func (v *view) member(node string) *member {
	m := v.members[node]
	if m == nil {
		m = &member{away: v.stopped, displaced: map[uint64]dated[uint64]{}, lost: map[uint64]generation{}, refused: map[uint64]dated[unix.Errno]{}}
		v.members[node] = m
	}
	return m
}

// known is member for reading, and adds none.
func (v *view) known(node string) *member {
	if m := v.members[node]; m != nil {
		return m
	}
	return &member{away: v.stopped}
}

// advance changes a member's state, and keeps what that was during the renames so far.
func (v *view) advance(m *member, version uint64, away bool) {
	if m.noted < v.moveCount {
		m.past, m.noted = append(m.past, dated[standing]{standing{v.moveCount, m.highest, m.away}, v.generation}), v.moveCount
	}
	m.highest, m.away = max(m.highest, version), away
}

// during returns a member's state at the rename with that number.
func (m *member) during(number int) standing {
	i, _ := slices.BinarySearchFunc(m.past, number, func(s dated[standing], number int) int { return cmp.Compare(s.value.moves, number) })
	if i < len(m.past) {
		return m.past[i].value
	}
	return standing{number, m.highest, m.away}
}
