//go:build flux

package fluxkvs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"dyad/catalog/internal/leader"
	"dyad/internal/journal"
	"dyad/internal/retry"
)

const (
	// Flux frees a removed namespace's name only at its next heartbeat.
	removalPause   = 50 * time.Millisecond
	removalTimeout = time.Minute
)

var errDamaged = errors.New("the catalog's keys were changed by hand; remove the KVS namespace to start afresh")

// stored is a log as one commit left it. It has no Lineage if there is none.
type stored struct {
	leader.Contents
	state state
	tail  tail
	// condition makes a commit fail if the log has changed since.
	condition []operation
}

func (r *record) Open(ctx context.Context, term leader.Term, namespace string, create bool, changed func()) (leader.Log, leader.Contents, error) {
	if namespace == "" || !utf8.ValidString(namespace) || strings.ContainsRune(namespace, 0) {
		return nil, leader.Contents{}, fmt.Errorf("%q cannot name a Flux KVS namespace: use UTF-8 text", namespace)
	}
	unwatch, err := r.watch(ctx, namespace, changed)
	if err != nil {
		return nil, leader.Contents{}, describe(namespace, err)
	}
	pauses := retry.New(time.Millisecond, removalPause)
	for deadline := time.Now().Add(removalTimeout); ; {
		l := &kvsLog{store: r.store, namespace: namespace, unwatch: unwatch, changed: changed}
		contents, err := r.take(ctx, term, l, create)
		if err == nil && contents.Lineage != 0 {
			return l, contents, nil
		}
		if !overtaken(err) && !errors.Is(err, syscall.EEXIST) || time.Now().After(deadline) || pauses.Pause(ctx) != nil {
			unwatch()
			return nil, leader.Contents{}, describe(namespace, err)
		}
	}
}

// take reads a log and its journal, and commits them as l's.
func (r *record) take(ctx context.Context, term leader.Term, l *kvsLog, create bool) (none leader.Contents, _ error) {
	top, err := r.store.top(ctx, l.namespace)
	if err != nil {
		return none, err
	}
	s, err := r.store.read(ctx, top)
	if err != nil || s.Lineage == 0 && !create {
		return none, err
	}
	// Checking after the reading means that what was read is not a successor's.
	if deposed, err := r.Deposed(ctx, term); deposed || err != nil {
		return none, errors.Join(errors.New("cannot confirm that this node leads"), err)
	}
	if top == nil {
		if err := r.store.createNamespace(ctx, l.namespace); err != nil {
			return none, err
		}
	}
	if s.Lineage == 0 {
		s.Epoch, s.Lineage = rand.Uint64()|1, rand.Uint64()|1
	}
	if err := r.complete(ctx, l.namespace, &s); err != nil {
		return none, err
	}
	l.Path = fmt.Sprintf("%s/dyad-journal-%016x", r.rundir, rand.Uint64())
	l.Staging, l.end = l.Path+".new", s.Base+uint64(len(s.Tail))
	if err := l.startJournal(); err != nil {
		return none, err
	}
	next := state{Epoch: s.Epoch, Lineage: s.Lineage, Base: s.Base, Journal: l.Path, Rank: r.rank}
	ctx, cancel := withGrace(ctx)
	defer cancel()
	if err := l.commit(ctx, s.condition, next, s.tail); err != nil {
		if l.Release(); overtaken(err) {
			os.Remove(l.Path)
		}
		return none, err
	}
	if s.state.Journal != "" && s.state.Rank == r.rank {
		os.Remove(s.state.Journal)
	}
	s.Behind = true
	return s.Contents, nil
}

// complete adds to a log what only its last leader's journal has, or else starts a new epoch.
func (r *record) complete(ctx context.Context, namespace string, s *stored) error {
	if s.state.Journal == "" {
		return nil
	}
	rest, err := r.readJournal(ctx, s.state, s.Base+uint64(len(s.Tail)))
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		r.log.Warn().Err(err).Str("namespace", namespace).
			Msgf("cannot read the catalog's journal on rank %d; the other nodes put back what they have seen of it", s.state.Rank)
		s.CutFrom, s.Epoch = s.Epoch, rand.Uint64()|1
		return nil
	}
	s.Tail = append(s.Tail, rest...)
	s.tail, err = r.store.extend(ctx, s.tail, rest)
	return err
}

func (s store) read(ctx context.Context, top directory) (log stored, err error) {
	if _, ok := top[snapshotDir]; !ok {
		return s.readVersion1(ctx, top)
	}
	text, err := s.bytes(ctx, top, stateKey)
	if err != nil {
		return log, err
	}
	tail, err := top.value(tailKey)
	if _, ok := top[tailKey]; !ok || err != nil || json.Unmarshal(text, &log.state) != nil || log.state.Lineage == 0 ||
		top[tokenName(log.state.Token)].Type != "symlink" {
		return log, errDamaged
	}
	log.Epoch, log.Lineage, log.Base, log.condition = log.state.Epoch, log.state.Lineage, log.state.Base, log.state.spend()
	snapshot, err := s.subdirectory(ctx, top, snapshotDir)
	if err == nil {
		log.Snapshot, err = s.bytes(ctx, snapshot, snapshotName)
	}
	if err != nil {
		return log, err
	}
	blobs, err := s.load(ctx, tail.refs...)
	if err != nil {
		return log, err
	}
	full := 0
	for full < len(blobs) && len(blobs[full]) == blobSize {
		full++
	}
	log.tail.full, log.tail.loose, log.tail.open = slices.Clip(tail.refs[:full]), tail.refs[full:], slices.Concat(blobs[full:]...)
	log.Tail = slices.Concat(blobs...)
	if len(journal.Whole(log.Snapshot))+len(journal.Whole(log.Tail)) != len(log.Snapshot)+len(log.Tail) || (log.Base == 0) != (len(log.Snapshot) == 0) {
		return log, errDamaged
	}
	return log, nil
}

func describe(namespace string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the Flux KVS namespace %s: %w", namespace, err)
}
