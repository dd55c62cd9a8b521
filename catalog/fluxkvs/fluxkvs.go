//go:build flux

package fluxkvs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/rs/zerolog"

	"dyad/catalog"
	"dyad/internal/flux"
)

type kvs struct {
	store store
	log   zerolog.Logger

	mu         sync.Mutex
	namespaces map[string]*namespace
	closed     bool
	rolls      sync.WaitGroup
}

type namespace struct {
	appender appender
	follower follower
}

// Open joins the catalog of the Flux instance at uri, or at FLUX_URI if uri is empty.
func Open(uri string, log zerolog.Logger) (catalog.Catalog, error) {
	k := &kvs{log: log, namespaces: map[string]*namespace{}}
	conn, err := flux.Open(uri, k.onEvent)
	if err != nil {
		return nil, err
	}
	k.store = store{conn}
	return k, nil
}

func (k *kvs) namespace(name string) (*namespace, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return nil, flux.ErrClosed
	}
	if known := k.namespaces[name]; known != nil {
		return known, nil
	}
	if name == "" || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("%q cannot name a Flux KVS namespace: use UTF-8 text", name)
	}
	added := &namespace{
		appender: appender{store: k.store, namespace: name},
		follower: follower{store: k.store, namespace: name, loading: make(chan struct{}, 1)},
	}
	added.appender.count.Store(rand.Uint64N(segmentLength))
	k.namespaces[name] = added
	return added, nil
}

// onEvent passes one of the KVS's events to its namespace's follower.
func (k *kvs) onEvent(event *flux.Message) {
	defer event.Free()
	var c commit
	if err := event.Decode(&c); err != nil {
		k.log.Warn().Err(err).Str("topic", event.Topic).Msg("cannot read an event of the Flux KVS")
		return
	}
	k.mu.Lock()
	known := k.namespaces[c.Namespace]
	k.mu.Unlock()
	if known == nil {
		return
	}
	switch strings.TrimPrefix(event.Topic, eventPrefix(c.Namespace)) {
	case "setroot":
		known.follower.committed(c)
	case "created", "removed":
		known.follower.reset()
	}
}

func (k *kvs) Append(ctx context.Context, name string, batch []byte) error {
	if len(batch) == 0 || len(batch) > catalog.MaxBatch {
		return fmt.Errorf("a batch must have 1 to %d bytes, not %d", catalog.MaxBatch, len(batch))
	}
	space, err := k.namespace(name)
	if err != nil {
		return err
	}
	due, err := space.appender.add(ctx, batch)
	if due {
		k.startRoll(space)
	}
	return describe(name, err)
}

func (k *kvs) startRoll(space *namespace) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed {
		return
	}
	k.rolls.Go(func() {
		if err := space.appender.roll(context.Background(), &space.follower); err != nil && !errors.Is(err, flux.ErrClosed) {
			k.log.Warn().Err(describe(space.appender.namespace, err)).Msg("cannot start a new segment of the catalog")
		}
	})
}

func (k *kvs) Read(ctx context.Context, name string, from catalog.Cursor) (catalog.Page, error) {
	space, err := k.namespace(name)
	if err != nil {
		return catalog.Page{}, err
	}
	page, err := space.follower.read(ctx, from)
	return page, describe(name, err)
}

func (k *kvs) Await(ctx context.Context, name string, from catalog.Cursor) (catalog.Page, error) {
	space, err := k.namespace(name)
	if err != nil {
		return catalog.Page{}, err
	}
	page, err := space.follower.await(ctx, from)
	return page, describe(name, err)
}

func (k *kvs) Close() error {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.store.conn.Close()
	k.rolls.Wait()
	return nil
}

func describe(namespace string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the Flux KVS namespace %s: %w", namespace, err)
}
