//go:build flux

package fluxkvs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"dyad/catalog"
)

const (
	pageBytes   = 1 << 20
	pageBatches = 4096
)

var errDamaged = errors.New("the catalog's keys were changed by hand; remove the KVS namespace to start afresh")

// snapshot is a log as one commit left it. It is for one goroutine.
type snapshot struct {
	store store
	top   directory
	// loaded spares the archive's upper levels from being loaded for each segment.
	loaded map[string]directory
	// id is zero if there is no log.
	id   uint64
	open uint32
}

func (s store) snapshot(ctx context.Context, at root) (*snapshot, error) {
	view := &snapshot{store: s, loaded: map[string]directory{}}
	if at.Ref == "" {
		return view, nil
	}
	var err error
	if view.top, err = s.loadDirectory(ctx, at.Ref); err != nil {
		return nil, err
	}
	if _, begun := view.top[idKey]; !begun {
		return view, nil
	}
	ids, err := view.walk(ctx, idKey)
	if err != nil {
		return nil, err
	}
	for name := range ids {
		view.id, _ = strconv.ParseUint(name, 16, 64)
	}
	view.open = view.top.openSegment()
	if view.open == 0 || view.top[selfKey(view.id)].Type != "symlink" {
		return nil, errDamaged
	}
	return view, nil
}

// openSegment reads the link in a namespace's root. It returns zero for none.
func (d directory) openSegment() uint32 {
	var head struct{ Target string }
	_ = json.Unmarshal(d[headKey].Data, &head)
	segment, _ := parseSegmentKey(head.Target)
	return segment
}

func (s *snapshot) walk(ctx context.Context, path ...string) (directory, error) {
	dir := s.top
	for _, name := range path {
		var refs []string
		if entry := dir[name]; entry.Type != "dirref" || json.Unmarshal(entry.Data, &refs) != nil || len(refs) != 1 {
			return nil, fmt.Errorf("%s is not a directory: %w", name, errDamaged)
		}
		if dir = s.loaded[refs[0]]; dir == nil {
			var err error
			if dir, err = s.store.loadDirectory(ctx, refs[0]); err != nil {
				return nil, err
			}
			s.loaded[refs[0]] = dir
		}
	}
	return dir, nil
}

func (s *snapshot) segment(ctx context.Context, number uint32) (value, error) {
	path := []string{segmentKey(number)}
	if number+1 < s.open {
		path = archivePath(number)
	}
	dir, err := s.walk(ctx, path...)
	if err != nil {
		return value{}, err
	}
	batches, err := dir.value(batchesName)
	if _, ok := dir[packedName]; !ok || err != nil {
		return batches, err
	}
	packed, err := dir.value(packedName)
	if err != nil {
		return value{}, err
	}
	blobs, err := s.store.pieces(ctx, packed, 0, packed.count())
	if err != nil {
		return value{}, err
	}
	unpacked, ok := unpack(slices.Concat(blobs...))
	if !ok || len(unpacked) != batches.count() {
		return value{}, errDamaged
	}
	return value{inline: unpacked}, nil
}

// end returns the offset at which the next batch will start.
func (s *snapshot) end(ctx context.Context) (uint64, error) {
	if s.id == 0 {
		return 0, nil
	}
	batches, err := s.segment(ctx, s.open)
	return offsetOf(s.open, batches.count()), err
}

// page returns the batches after from, or the first of them.
func (s *snapshot) page(ctx context.Context, from catalog.Cursor) (catalog.Page, error) {
	page := catalog.Page{Epoch: s.id, Lineage: s.id}
	size := 0
	for number, next := splitOffset(startOf(s.id, from)); number <= s.open; number, next = number+1, 0 {
		segment, err := s.segment(ctx, number)
		if err != nil {
			return catalog.Page{}, err
		}
		for next < segment.count() {
			if page.More = size >= pageBytes || len(page.Batches) >= pageBatches; page.More {
				return page, nil
			}
			batches, err := s.store.pieces(ctx, segment, next, min(segment.count(), next+loadsInFlight))
			if err != nil {
				return catalog.Page{}, err
			}
			for _, batch := range batches {
				next++
				size += len(batch)
				page.Batches = append(page.Batches, catalog.Batch{Data: batch, End: offsetOf(number, next)})
			}
		}
	}
	return page, nil
}

// startOf returns where in the log id a reader goes on.
func startOf(id uint64, from catalog.Cursor) uint64 {
	if from.Epoch != id {
		from.Offset = 0
	}
	return max(from.Offset, offsetOf(1, 0))
}
