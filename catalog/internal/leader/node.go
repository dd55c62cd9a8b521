package leader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/dtl/trust"
	"dyad/internal/retry"
	"dyad/internal/wire"
)

// giveUpTime is how long a call goes on looking for a leader.
const giveUpTime = 6 * time.Second

// Node has the methods of catalog.Catalog that concern logs, and implements
// catalog.AppendReader, catalog.Selective and catalog.Hosted.
type Node struct {
	record Record
	// backend is the catalog's own transport, which every node of the group runs.
	backend dtl.Backend
	config  dtl.Config
	key     *trust.Key
	caller  dtl.Transport
	host    atomic.Pointer[catalog.Host]
	// own is this node's latest term, which may be over.
	own atomic.Pointer[leader]

	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu   sync.Mutex
	link *link
	// search is the one that is under way, if any.
	search *search
	// retained holds, by namespace, what the Record may lack.
	retained map[string]*retained
}

// New returns a Node, which looks for the leader when it first needs one.
func New(record Record, secret []byte, backend dtl.Backend, config dtl.Config) (*Node, error) {
	caller, err := backend.Open(config)
	if err != nil {
		return nil, err
	}
	n := &Node{record: record, backend: backend, config: config, key: trust.NewKey(secret), caller: caller, retained: map[string]*retained{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	return n, nil
}

// Join returns once a leader has answered, which may be this node.
func (n *Node) Join(ctx context.Context) error {
	_, _, err := n.call(ctx, &request{op: opPing}, nil)
	return err
}

// Role implements catalog.Hosted.
func (n *Node) Role() (leads bool, mode string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.link == nil {
		return false, ""
	} else if n.link.own != nil {
		return n.link.own.ctx.Err() == nil, ""
	} else if chosen := n.link.chosen.Load(); chosen != nil {
		return false, chosen.mode
	}
	return false, n.backend.Name
}

// Attach implements catalog.Hosted.
func (n *Node) Attach(host catalog.Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.host.Store(&host)
	if n.link != nil {
		n.startUpgrade(n.link)
	}
}

// Serve implements catalog.Hosted.
func (n *Node) Serve(ctx context.Context, request, reply []byte) ([]byte, error) {
	return n.own.Load().serve(ctx, request, reply)
}

// Append implements catalog.Catalog.
func (n *Node) Append(ctx context.Context, namespace string, batch []byte) error {
	_, err := n.exchange(ctx, request{op: opAppend, namespace: namespace, data: batch})
	return err
}

// AppendAndRead implements catalog.AppendReader.
func (n *Node) AppendAndRead(ctx context.Context, namespace string, batch []byte, from catalog.Cursor) (catalog.Page, error) {
	return n.exchange(ctx, request{op: opAppendAndRead, namespace: namespace, from: from, data: batch})
}

// Read implements catalog.Catalog.
func (n *Node) Read(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return n.exchange(ctx, request{op: opRead, namespace: namespace, from: from})
}

// Await implements catalog.Catalog.
func (n *Node) Await(ctx context.Context, namespace string, from catalog.Cursor) (catalog.Page, error) {
	return n.exchange(ctx, request{op: opAwait, namespace: namespace, from: from})
}

// AwaitKeys implements catalog.Selective.
func (n *Node) AwaitKeys(ctx context.Context, namespace string, from catalog.Cursor, keys []uint64) (catalog.Page, error) {
	req := request{op: opAwait, namespace: namespace, from: from}
	for i := 0; i < len(keys) && len(keys)*keySize <= catalog.MaxBatch; i++ {
		req.data = wire.AppendWord(req.data, keys[i])
	}
	return n.exchange(ctx, req)
}

func (n *Node) exchange(ctx context.Context, req request) (catalog.Page, error) {
	if req.appends() && (len(req.data) == 0 || len(req.data) > catalog.MaxBatch) {
		return catalog.Page{}, fmt.Errorf("a batch of %d bytes is not within 1 to %d", len(req.data), catalog.MaxBatch)
	}
	kept := n.retain(req.namespace)
	defer n.release(req.namespace, kept)
	for {
		req.uncommitted, req.brief = kept.state()
		r, batches, err := n.call(ctx, &req, kept)
		if err == nil && r.status == statusOK {
			kept.note(&req, &r)
			return catalog.Page{Epoch: r.epoch, Lineage: r.lineage, Batches: batches, More: r.more}, nil
		} else if err == nil {
			err = n.putBack(ctx, req.namespace, kept, &r)
		}
		if err != nil {
			return catalog.Page{}, err
		}
	}
}

// call makes a request of whichever node leads. kept, unless it is nil, is offered to a new leader first.
func (n *Node) call(ctx context.Context, req *request, kept *retained) (reply, []catalog.Batch, error) {
	var failed *link
	pauses := retry.New(time.Millisecond, 100*time.Millisecond)
	for began, tries := time.Now(), 0; ctx.Err() == nil; tries++ {
		l, err := n.find(ctx, failed)
		if err != nil && !errors.Is(err, ErrBarred) {
			return reply{}, nil, err
		} else if err == nil {
			// What the chosen transport has just failed at is repeated on the catalog's own.
			direct := l == failed
			if err = n.offer(ctx, l, req.namespace, kept); err == nil {
				r, batches, askErr := n.ask(ctx, l, direct, req)
				if err = askErr; err == nil && r.status == statusFailed {
					return r, nil, parseFailure(r.text)
				} else if err == nil {
					return r, batches, nil
				}
			}
			failed = l
		}
		if ctx.Err() == nil && time.Since(began) > giveUpTime {
			return reply{}, nil, fmt.Errorf("cannot reach the node that leads the catalog: %w", err)
		}
		// The first failure is mostly a leader that has just been replaced.
		if tries > 0 {
			_ = pauses.Pause(ctx)
		}
	}
	return reply{}, nil, ctx.Err()
}

// Close implements catalog.Catalog.
func (n *Node) Close() error {
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	n.background.Wait()
	return n.caller.Close()
}
