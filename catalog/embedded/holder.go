package embedded

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"

	"dyad/catalog"
	"dyad/dtl"
	"dyad/internal/wire"
)

// A request is an op, a namespace, a cursor and, to append, a batch. A reply
// is a status, then a page or the text of an error.
const (
	opAppend = iota + 1
	opRead
	opAwait
	opAppendAndRead

	statusOK     = 0
	statusFailed = 1
)

// address is what the holder announces in the group directory.
type address struct {
	Addr string `json:"addr"`
	// Epoch names this term of holding, and is the audience of requests.
	Epoch uint64 `json:"epoch"`
}

// holder is the one node that keeps the logs.
type holder struct {
	address
	catalog   *Catalog
	lock      locks
	transport dtl.Transport
	term      context.Context
	endTerm   context.CancelFunc

	mu   sync.Mutex
	logs map[string]*logFile
}

// newHolder opens a holder whose address nobody knows yet.
func (c *Catalog) newHolder(lock locks) (*holder, error) {
	h := &holder{address: address{Epoch: rand.Uint64() | 1}, catalog: c, lock: lock, logs: map[string]*logFile{}}
	h.term, h.endTerm = context.WithCancel(c.ctx)
	config := c.config
	config.Handler = c.key.Guard(h.Epoch, config.Log, h.serve)
	err := errors.Join(os.MkdirAll(c.path("logs"), 0o700), os.MkdirAll(c.path(claimsDir), 0o700))
	if err == nil {
		h.transport, err = c.backend.Open(config)
	}
	if err != nil {
		h.close()
		return nil, err
	}
	h.Addr = h.transport.Addr()
	return h, nil
}

func (h *holder) log(namespace string) (*logFile, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.logs == nil {
		return nil, dtl.ErrClosed
	}
	if l := h.logs[namespace]; l != nil {
		return l, nil
	}
	l, err := openLog(h.catalog.path(fmt.Sprintf("logs/%.16x", sha256.Sum256([]byte(namespace)))), h.catalog.config.Log)
	if err == nil {
		h.logs[namespace] = l
	}
	return l, err
}

func (h *holder) serve(ctx context.Context, request []byte, reply *dtl.Reply) error {
	r := wire.NewReader(request)
	op, namespace, from := r.Byte(), r.Text(), catalog.Cursor{Epoch: r.Word(), Offset: r.Word()}
	if r.Err() != nil || op < opAppend || op > opAppendAndRead || len(r.Rest()) > catalog.MaxBatch {
		return wire.ErrMalformed
	}
	start := len(reply.Head)
	reply.Head = append(reply.Head, statusOK)
	l, err := h.log(namespace)
	if err == nil && (op == opAppend || op == opAppendAndRead) {
		err = l.append(r.Rest())
	}
	switch {
	case err != nil, op == opAppend:
	case from.Epoch != h.Epoch:
		reply.Head, err = l.read(reply.Head, 0)
	default:
		if op == opAwait {
			l.await(ctx, int64(from.Offset))
		}
		reply.Head, err = l.read(reply.Head, int64(from.Offset))
	}
	if err != nil {
		reply.Head = fmt.Appendf(append(reply.Head[:start], statusFailed), "in the group directory (DYAD_GROUP): %v", err)
	}
	return nil
}

func (h *holder) close() {
	h.endTerm()
	if h.transport != nil {
		h.transport.Close()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, l := range h.logs {
		l.file.Close()
	}
	h.logs = nil
	h.lock.close()
}
