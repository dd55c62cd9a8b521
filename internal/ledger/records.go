package ledger

import (
	"hash/maphash"
	"strings"
)

const slotsPerChunk = 64

var nameSeed = maphash.MakeSeed()

// records maps names to records. Unlike a map of pointers, it lets the
// collector pass over a million names in the order of their memory.
type records struct {
	// chains holds, for each hash, the number of the first slot. Zero is no slot.
	chains map[uint32]uint32
	chunks []*[slotsPerChunk]slot
	// last is the highest slot ever used, and free the first of those given back.
	last, free uint32
}

type slot struct {
	name   string
	record Record
	next   uint32
	used   bool
}

func hashOf(name string) uint32 { return uint32(maphash.String(nameSeed, name)) }

func (m *records) slot(number uint32) *slot {
	return &m.chunks[(number-1)/slotsPerChunk][(number-1)%slotsPerChunk]
}

// find returns nil for a name that has no record.
func (m *records) find(name string) *Record {
	for number := m.chains[hashOf(name)]; number != 0; {
		s := m.slot(number)
		if s.name == name {
			return &s.record
		}
		number = s.next
	}
	return nil
}

// add is for a name that has no record.
func (m *records) add(name string, r Record) {
	number := m.free
	if number != 0 {
		m.free = m.slot(number).next
	} else {
		if m.last%slotsPerChunk == 0 {
			m.chunks = append(m.chunks, new([slotsPerChunk]slot))
		}
		m.last++
		number = m.last
	}
	if m.chains == nil {
		m.chains = map[uint32]uint32{}
	}
	hash := hashOf(name)
	// The name is usually the tail of a long path, which must not be kept.
	*m.slot(number) = slot{strings.Clone(name), r, m.chains[hash], true}
	m.chains[hash] = number
}

// remove is for a name that has a record.
func (m *records) remove(name string) {
	hash := hashOf(name)
	first := m.chains[hash]
	link := &first
	for m.slot(*link).name != name {
		link = &m.slot(*link).next
	}
	number := *link
	*link = m.slot(number).next
	if m.chains[hash] = first; first == 0 {
		delete(m.chains, hash)
	}
	*m.slot(number), m.free = slot{next: m.free}, number
	if int(m.last) > 16*slotsPerChunk+4*len(m.chains) {
		// Give back the memory of a table that was once much larger.
		var packed records
		for name, r := range m.all {
			packed.add(name, *r)
		}
		*m = packed
	}
}

func (m *records) all(yield func(string, *Record) bool) {
	for number := uint32(1); number <= m.last; number++ {
		if s := m.slot(number); s.used && !yield(s.name, &s.record) {
			return
		}
	}
}
