// Package embedded is the catalog of a group without Flux. The secret and the
// roster are files in the group directory. The first node to lock that
// directory holds the logs and serves them to the rest; when it goes, the next
// node that needs the catalog takes over, in a new epoch.
package embedded

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/dtl/trust"
	"dyad/internal/journal"
	"dyad/internal/retry"
	"dyad/internal/wire"
)

// takeoverTime is how long a call goes on looking for a holder.
const takeoverTime = 3 * time.Second

// Catalog implements catalog.Catalog.
type Catalog struct {
	*Group
	backend dtl.Backend
	config  dtl.Config
	key     *trust.Key
	caller  dtl.Transport
	lineage uint64
	ctx     context.Context
	cancel  context.CancelFunc

	// background runs searches for the holder, and the holder's watch.
	background sync.WaitGroup
	// warning logs that the locks are not shared.
	warning sync.Once

	mu     sync.Mutex
	holder *holder // if this node is the one
	known  address
	// search is the search for a holder that is under way, if any.
	search *search
}

// Open joins the group in dir. Nodes reach the holder over backend.
func Open(dir string, backend dtl.Backend, config dtl.Config) (*Catalog, error) {
	group, err := OpenGroup(dir, true)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(group.identity.Secret)
	c := &Catalog{Group: group, backend: backend, config: config,
		key: trust.NewKey(group.identity.Secret), lineage: binary.LittleEndian.Uint64(digest[:]) | 1}
	if c.caller, err = backend.Open(config); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if _, _, err := c.find(c.ctx, address{}); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func encodeRequest(op byte, namespace string, from catalog.Cursor, batch []byte) []byte {
	request := append(make([]byte, 0, 32+len(namespace)+len(batch)), op)
	return append(wire.AppendWord(wire.AppendWord(wire.AppendText(request, namespace), from.Epoch), from.Offset), batch...)
}

// call returns the holder's epoch and its reply.
func (c *Catalog) call(ctx context.Context, op byte, namespace string, from catalog.Cursor, batch []byte) (uint64, []byte, error) {
	request := encodeRequest(op, namespace, from, batch)
	var failed address
	pauses := retry.New(time.Millisecond, 100*time.Millisecond)
	for began, tries := time.Now(), 0; ; {
		own, at, err := c.find(ctx, failed)
		if err != nil {
			return 0, nil, err
		}
		reply, err := c.ask(ctx, own, at, request)
		switch {
		case err == nil && len(reply) > 0 && reply[0] == statusFailed:
			return 0, nil, parseFailure(reply[1:])
		case ctx.Err() != nil:
			return 0, nil, ctx.Err()
		case err == nil && len(reply) > 0 && reply[0] == statusOK:
			return at.Epoch, reply[1:], nil
		case err == nil:
			return 0, nil, fmt.Errorf("the reply of the catalog's holder: %w", wire.ErrMalformed)
		case time.Since(began) > takeoverTime:
			_, _, findErr := c.find(ctx, at) // so that the next call starts elsewhere
			return 0, nil, fmt.Errorf("cannot reach the node that holds the catalog: %w", cmp.Or(findErr, err))
		}
		// The first failure is mostly a holder that has just been replaced.
		if tries++; tries > 1 && pauses.Pause(ctx) != nil {
			return 0, nil, ctx.Err()
		}
		failed = at
	}
}

func (c *Catalog) ask(ctx context.Context, own *holder, at address, request []byte) ([]byte, error) {
	if own == nil {
		var reply bytes.Buffer
		err := c.key.Fetch(ctx, c.caller, at.Addr, at.Epoch, request, &reply)
		return reply.Bytes(), err
	}
	if request[0] == opAwait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(own.term, cancel)()
	}
	var reply dtl.Reply
	err := own.serve(ctx, request, &reply)
	return reply.Head, errors.Join(err, own.term.Err())
}

// Append implements catalog.Catalog.
func (c *Catalog) Append(ctx context.Context, namespace string, batch []byte) error {
	if err := cmp.Or(checkBatch(batch), ctx.Err()); err != nil {
		return err
	}
	_, _, err := c.call(ctx, opAppend, namespace, catalog.Cursor{}, batch)
	return err
}

// AppendAndRead implements catalog.AppendReader.
func (c *Catalog) AppendAndRead(ctx context.Context, namespace string, batch []byte, from catalog.Cursor) (catalog.Page, error) {
	if err := cmp.Or(checkBatch(batch), ctx.Err()); err != nil {
		return catalog.Page{}, err
	}
	return c.page(ctx, opAppendAndRead, namespace, from, batch)
}

func checkBatch(batch []byte) error {
	if len(batch) == 0 || len(batch) > catalog.MaxBatch {
		return fmt.Errorf("a batch of %d bytes is not within 1 to %d", len(batch), catalog.MaxBatch)
	}
	return nil
}

// Read implements catalog.Catalog.
func (c *Catalog) Read(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return c.page(ctx, opRead, namespace, from, nil)
}

// Await implements catalog.Catalog.
func (c *Catalog) Await(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return c.page(ctx, opAwait, namespace, from, nil)
}

func (c *Catalog) page(ctx context.Context, op byte, namespace string, from catalog.Cursor, batch []byte) (catalog.Page, error) {
	epoch, reply, err := c.call(ctx, op, namespace, from, batch)
	if err != nil {
		return catalog.Page{}, err
	}
	if epoch != from.Epoch {
		from.Offset = 0
	}
	r := wire.NewReader(reply)
	page := catalog.Page{Epoch: epoch, Lineage: c.lineage, More: r.Byte() != 0}
	for frames := r.Rest(); len(frames) > 0; {
		batch, ok := journal.Next(frames)
		if !ok && page.More && len(page.Batches) > 0 {
			break
		} else if !ok {
			return catalog.Page{}, errors.New("a page of the catalog arrived damaged")
		}
		frames = frames[journal.HeaderSize+len(batch):]
		from.Offset += uint64(journal.HeaderSize + len(batch))
		page.Batches = append(page.Batches, catalog.Batch{Data: batch, End: from.Offset})
	}
	return page, r.Err()
}

// Close implements catalog.Catalog.
func (c *Catalog) Close() error {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.background.Wait()
	c.mu.Lock()
	own := c.holder
	c.holder = nil
	c.mu.Unlock()
	if own != nil {
		own.close()
	}
	return c.caller.Close()
}
