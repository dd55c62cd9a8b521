package ledger

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
)

// collidingNames returns pairs of names that share a hash.
func collidingNames(pairs int) (names []string) {
	seen := map[uint32]string{}
	for i := 0; len(names) < 2*pairs; i++ {
		name := strconv.Itoa(i)
		if other, ok := seen[hashOf(name)]; ok {
			names = append(names, name, other)
		}
		seen[hashOf(name)] = name
	}
	return names
}

func TestRecordsBehaveAsAMap(t *testing.T) {
	names := append(collidingNames(4), "")
	for i := range 3 * slotsPerChunk {
		names = append(names, "plain"+strconv.Itoa(i))
	}
	var table records
	random, want := rand.New(rand.NewPCG(1, 2)), map[string]Record{}
	for step := range uint64(20_000) {
		name := names[random.IntN(len(names))]
		found := table.find(name)
		switch r, ok := want[name]; {
		case ok != (found != nil) || ok && *found != r:
			t.Fatalf("step %d: %q has %v, not %v", step, name, found, r)
		case ok:
			table.remove(name)
			delete(want, name)
		default:
			want[name] = Record{Version: step}
			table.add(name, want[name])
		}
	}
	got := map[string]Record{}
	for name, r := range table.all {
		got[name] = *r
	}
	if !maps.Equal(got, want) || int(table.last) > len(names) {
		t.Errorf("%d records in %d slots, for %d names", len(got), table.last, len(want))
	}
}
