//go:build flux

package fluxkvs

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/catalog/internal/leader"
	"dyad/dtl"
	"dyad/dtl/fluxrpc"
	"dyad/internal/flux"
)

// openTime bounds the questions that Open asks of Flux.
const openTime = time.Minute

// kvs implements catalog.Catalog and the interfaces that extend it.
type kvs struct {
	*leader.Node
	store store
}

// record is the leader.Record of one node.
type record struct {
	store      store
	uri        string
	rank, size int
	rundir     string
	log        zerolog.Logger

	// removed holds, for each namespace with an open log, the *func() that reports its removal.
	removed sync.Map
}

// Open joins the catalog of the Flux instance at uri, or at FLUX_URI if uri is empty.
func Open(uri string, log zerolog.Logger) (catalog.Catalog, error) {
	r := &record{uri: uri, log: log}
	conn, err := flux.Open(uri, r.onEvent)
	if err != nil {
		return nil, err
	}
	r.store.conn = conn
	k, err := r.join()
	if err != nil {
		conn.Close()
		return nil, err
	}
	return k, nil
}

func (r *record) join() (*kvs, error) {
	ctx, cancel := context.WithTimeout(context.Background(), openTime)
	defer cancel()
	var errs [4]error
	r.rank, errs[0] = r.store.conn.Number(ctx, "rank")
	r.size, errs[1] = r.store.conn.Number(ctx, "size")
	r.rundir, errs[2] = r.store.conn.Attribute(ctx, "rundir")
	r.store.hash, errs[3] = r.store.conn.Attribute(ctx, "content.hash")
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fmt.Errorf("inspect the Flux instance: %w", err)
	}
	k := &kvs{store: r.store}
	secret, err := k.Secret(ctx)
	if err == nil {
		k.Node, err = leader.New(r, secret, fluxrpc.Backend(r.uri), dtl.Config{Log: r.log})
	}
	return k, err
}

const eventPrefix, eventSuffix = "kvs.namespace-", "-removed"

// watch has changed called when a user removes a namespace, until unwatch.
func (r *record) watch(ctx context.Context, namespace string, changed func()) (unwatch func(), err error) {
	topic := eventPrefix + namespace + eventSuffix
	if err := r.store.conn.Subscribe(ctx, topic); err != nil {
		return nil, err
	}
	r.removed.Store(namespace, &changed)
	return func() {
		r.removed.CompareAndDelete(namespace, &changed)
		r.store.conn.Unsubscribe(topic)
	}, nil
}

func (r *record) onEvent(event *flux.Message) {
	defer event.Free()
	if changed, ok := r.removed.Load(strings.TrimSuffix(strings.TrimPrefix(event.Topic, eventPrefix), eventSuffix)); ok {
		(*changed.(*func()))()
	}
}

func (k *kvs) Close() error {
	defer k.store.conn.Close()
	return k.Node.Close()
}
