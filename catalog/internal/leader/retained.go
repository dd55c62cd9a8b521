package leader

import (
	"context"
	"slices"
	"sync"

	"dyad/catalog"
)

// retained is what a node keeps of one log until the Record has it, in case the
// leader's machine is lost.
type retained struct {
	// users, under Node.mu, counts the calls in flight.
	users int
	// puttingBack is held while own batches are appended again, which keeps their order.
	puttingBack chan struct{}

	mu sync.Mutex
	// seen is the end of the log as this node has read it, and term the last that knows it.
	seen piece
	term uint64
	own  []ownBatch
}

type ownBatch struct {
	epoch, lineage, end uint64
	data                []byte
}

func (n *Node) retain(namespace string) *retained {
	n.mu.Lock()
	defer n.mu.Unlock()
	kept := n.retained[namespace]
	if kept == nil {
		kept = &retained{puttingBack: make(chan struct{}, 1)}
		n.retained[namespace] = kept
	}
	kept.users++
	return kept
}

func (n *Node) release(namespace string, kept *retained) {
	n.mu.Lock()
	defer n.mu.Unlock()
	kept.users--
	if _, any := kept.state(); kept.users == 0 && !any {
		delete(n.retained, namespace)
	}
}

// state returns the epoch of this node's last batch that is not committed, or
// zero, and whether anything is retained.
func (k *retained) state() (epoch uint64, any bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.own) > 0 {
		epoch = k.own[len(k.own)-1].epoch
	}
	return epoch, len(k.own)+len(k.seen.bytes) > 0
}

// note keeps what a reply shows that is not committed, and drops what is.
func (k *retained) note(req *request, r *reply) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for len(k.own) > 0 && k.own[0].epoch == r.epoch && k.own[0].end <= r.committed {
		k.own = k.own[1:]
	}
	if r.appended > r.committed {
		k.own = append(k.own, ownBatch{r.epoch, r.lineage, r.appended, slices.Clone(req.data)})
	}
	seen, page := &k.seen, piece{r.epoch, r.at, r.frames}
	if seen.epoch != r.epoch || seen.end() <= r.committed {
		*seen, k.term = piece{epoch: r.epoch, at: r.committed}, req.term
	} else if seen.at < r.committed {
		seen.at, seen.bytes = r.committed, seen.bytes[r.committed-seen.at:]
	}
	if r.parts == 0 && page.has(r.epoch, seen.end()) {
		seen.bytes = append(seen.bytes, page.bytes[seen.end()-page.at:]...)
	}
}

// offer tells a new leader what this node saw under the last.
func (n *Node) offer(ctx context.Context, l *link, namespace string, k *retained) error {
	if k == nil {
		return nil
	}
	k.mu.Lock()
	seen, offered := k.seen, k.term == l.ID
	k.mu.Unlock()
	if offered {
		return nil
	}
	for chunk := range slices.Chunk(seen.bytes, catalog.MaxBatch) {
		if _, _, err := n.ask(ctx, l, false, &request{op: opOffer, namespace: namespace, from: seen.cursor(), data: chunk}); err != nil {
			return err
		}
		seen.at += uint64(len(chunk))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.term = l.ID
	return nil
}

// putBack appends again the batches that this node added in other epochs than
// the log has now, unless a user has removed the namespace.
func (n *Node) putBack(ctx context.Context, namespace string, k *retained, log *reply) error {
	select {
	case k.puttingBack <- struct{}{}:
		defer func() { <-k.puttingBack }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		k.mu.Lock()
		k.own = slices.DeleteFunc(k.own, func(b ownBatch) bool { return b.lineage != log.lineage })
		i := slices.IndexFunc(k.own, func(b ownBatch) bool { return b.epoch != log.epoch })
		if i < 0 {
			k.mu.Unlock()
			return nil
		}
		lost := k.own[i]
		k.mu.Unlock()
		r, _, err := n.call(ctx, &request{op: opAppend, namespace: namespace, data: lost.data}, nil)
		if err != nil {
			return err
		}
		k.mu.Lock()
		if i := slices.IndexFunc(k.own, func(b ownBatch) bool { return b.epoch == lost.epoch && b.end == lost.end }); i >= 0 {
			k.own[i] = ownBatch{r.epoch, r.lineage, r.appended, lost.data}
		}
		k.mu.Unlock()
		if r.epoch != log.epoch {
			return nil // the caller asks again, and starts over with the first batch
		}
	}
}
