package leader

import (
	"slices"
	"sync"
	"time"

	"dyad/catalog"
	"dyad/internal/journal"
)

// offersKept is how long into a term offers count. A node that makes one asks
// for the log next, which uses them up.
const offersKept = 10 * time.Second

// offers are pieces of logs that nodes saw under the last leader, and that the
// Record may lack.
type offers struct {
	mu          sync.Mutex
	closed      bool
	byNamespace map[string][]piece
}

// piece is bytes of a log, from a position on.
type piece struct {
	epoch, at uint64
	bytes     []byte
}

func (p piece) end() uint64 { return p.at + uint64(len(p.bytes)) }

func (p piece) cursor() catalog.Cursor { return catalog.Cursor{Epoch: p.epoch, Offset: p.at} }

// has reports whether p holds the byte at a position.
func (p piece) has(epoch, position uint64) bool {
	return p.epoch == epoch && p.at <= position && position < p.end()
}

func (o *offers) add(req *request) {
	o.mu.Lock()
	defer o.mu.Unlock()
	p := piece{req.from.Epoch, req.from.Offset, req.data}
	known := slices.ContainsFunc(o.byNamespace[req.namespace], func(old piece) bool { return old.has(p.epoch, p.at) && old.end() >= p.end() })
	if o.closed || known {
		return
	} else if o.byNamespace == nil {
		o.byNamespace = map[string][]piece{}
	}
	p.bytes = slices.Clone(p.bytes)
	o.byNamespace[req.namespace] = append(o.byNamespace[req.namespace], p)
}

// take returns the frames that followed a position, as far as anyone has offered them.
func (o *offers) take(namespace string, epoch, position uint64) (frames []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	pieces := o.byNamespace[namespace]
	delete(o.byNamespace, namespace)
	for {
		i := slices.IndexFunc(pieces, func(p piece) bool { return p.has(epoch, position) })
		if i < 0 {
			return journal.Whole(frames)
		}
		frames, position = append(frames, pieces[i].bytes[position-pieces[i].at:]...), pieces[i].end()
	}
}

func (o *offers) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.byNamespace = true, nil
}
