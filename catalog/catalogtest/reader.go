package catalogtest

import (
	"bytes"
	"context"
	"fmt"

	"dyad/catalog"
)

// Reader gathers a log as a mirror would.
type Reader struct {
	Catalog   catalog.Catalog
	Namespace string
	Cursor    catalog.Cursor
	Lineage   uint64
	Batches   []catalog.Batch
}

func (r *Reader) take(page catalog.Page) error {
	if page.Epoch != r.Cursor.Epoch {
		r.Cursor, r.Batches = catalog.Cursor{Epoch: page.Epoch}, nil
	}
	r.Lineage = page.Lineage
	for _, batch := range page.Batches {
		if batch.End <= r.Cursor.Offset {
			return fmt.Errorf("offset %d follows %d", batch.End, r.Cursor.Offset)
		}
		r.Cursor.Offset = batch.End
		r.Batches = append(r.Batches, batch)
	}
	return nil
}

// CatchUp reads to the end of the log.
func (r *Reader) CatchUp(ctx context.Context) error {
	for {
		page, err := r.Catalog.Read(ctx, r.Namespace, r.Cursor)
		if err == nil {
			err = r.take(page)
		}
		if err != nil || !page.More {
			return err
		}
	}
}

// Follow awaits batches until it has count of them.
func (r *Reader) Follow(ctx context.Context, count int) error {
	for len(r.Batches) < count {
		page, err := r.Catalog.Await(ctx, r.Namespace, r.Cursor)
		if err == nil {
			err = r.take(page)
		}
		if err != nil {
			return fmt.Errorf("after %d of %d batches: %w", len(r.Batches), count, err)
		}
	}
	return nil
}

// Check fails unless exactly these batches were gathered.
func (r *Reader) Check(want ...[]byte) error {
	if len(r.Batches) != len(want) {
		return fmt.Errorf("got %d batches, want %d", len(r.Batches), len(want))
	}
	for i, batch := range r.Batches {
		if !bytes.Equal(batch.Data, want[i]) {
			return fmt.Errorf("batch %d is %.20q (%d bytes), want %.20q (%d bytes)", i, batch.Data, len(batch.Data), want[i], len(want[i]))
		}
	}
	return nil
}
