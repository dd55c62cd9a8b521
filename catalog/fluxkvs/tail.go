//go:build flux

package fluxkvs

import (
	"bytes"
	"encoding/json"
	"sort"
	"strings"

	"dyad/catalog"
)

// commit is the event in which the KVS announces a new root.
type commit struct {
	root
	Namespace string
	Keys      keyList
}

// keyList keeps the order of a JSON object's keys, which for a commit is that
// of its operations. It stays nil for any other JSON.
type keyList []string

func (k *keyList) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if opening, err := decoder.Token(); opening != json.Delim('{') {
		return err
	}
	*k = keyList{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		*k = append(*k, key)
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return err
		}
	}
	return nil
}

// tail is the end of a log, kept up to date from the KVS's events alone.
type tail struct {
	root root
	id   uint64
	// end is the offset at which the next batch will start.
	end uint64
	// recent holds every batch after the offset since, in size bytes.
	recent []catalog.Batch
	since  uint64
	size   int
}

// apply advances by one commit. It returns false, and the tail is then of no
// use, if a commit was missed or did anything but append and roll.
func (t *tail) apply(c commit) bool {
	if c.Sequence != t.root.Sequence+1 || c.Keys == nil {
		return false
	}
	t.root = c.root
	proof := selfKey(t.id) + "." + probeKey
	proven := false
	for _, key := range c.Keys {
		switch {
		case !strings.HasPrefix(key, prefix):
		case key == proof:
			proven = true
		case !proven:
			return false
		default:
			open, _ := splitOffset(t.end)
			if batch, ok := parseNoteKey(key); ok {
				t.add(batch)
			} else if segment, ok := parseSegmentKey(key); ok && segment == open+1 {
				t.end = offsetOf(segment, 0)
			}
		}
	}
	return true
}

func (t *tail) add(batch []byte) {
	t.end++
	if len(batch) == 0 {
		t.recent, t.since, t.size = nil, t.end, 0
		return
	}
	t.recent = append(t.recent, catalog.Batch{Data: batch, End: t.end})
	t.size += len(batch)
	for t.size > pageBytes || len(t.recent) > pageBatches {
		t.since, t.size = t.recent[0].End, t.size-len(t.recent[0].Data)
		t.recent = t.recent[1:]
	}
}

// page returns the batches after from, if it has them all.
func (t *tail) page(from catalog.Cursor) (page catalog.Page, ok bool) {
	start := startOf(t.id, from)
	if start < t.since {
		return page, false
	}
	page = catalog.Page{Epoch: t.id, Lineage: t.id}
	first := sort.Search(len(t.recent), func(i int) bool { return t.recent[i].End > start })
	for _, batch := range t.recent[first:] {
		page.Batches = append(page.Batches, catalog.Batch{Data: bytes.Clone(batch.Data), End: batch.End})
	}
	return page, true
}
