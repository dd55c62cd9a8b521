//go:build flux

package fluxkvs

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"slices"

	"dyad/catalog/internal/leader"
	"dyad/internal/journal"
	"dyad/internal/wire"
)

const (
	// prefix carries the version of the stored format.
	prefix   = "dyad2-"
	stateKey = prefix + "state"
	tailKey  = prefix + "tail"
	// A commit rewrites the directories above its keys, so the snapshot has one of its own.
	snapshotDir  = prefix + "snapshot"
	snapshotName = "parts"

	// Each commit adds a blob to the tail. Once maxLoose of them, or blobSize bytes, have
	// gathered, they are stored again as one.
	blobSize = 256 << 10
	maxLoose = 32
	// maxJournal is the size at which a journal drops what has been committed.
	maxJournal = 1 << 20
)

// state is what a namespace says of its log.
type state struct {
	Epoch   uint64 `json:"epoch,string"`
	Lineage uint64 `json:"lineage,string"`
	// Base is the position at which the snapshot ends and the tail starts.
	Base uint64 `json:"base,string"`
	// Token is spent by the next commit.
	Token uint64 `json:"token,string"`
	// Journal is the path, on Rank, of the file that has what follows the tail.
	// It is empty if the last leader committed everything.
	Journal string `json:"journal,omitempty"`
	Rank    int    `json:"rank"`
}

// tail is the blobs that follow a snapshot.
type tail struct {
	// full holds the references of those of blobSize, and loose those of the rest,
	// whose bytes are in open.
	full, loose []string
	open        []byte
}

// kvsLog is the leader.Log of one namespace.
type kvsLog struct {
	leader.File
	store     store
	namespace string
	state     state
	tail      tail
	// end is the position up to which the KVS has the log.
	end     uint64
	unwatch func()
	// changed has the log opened anew, and broken says that only that can tell what the KVS has.
	changed func()
	broken  bool
}

// extend stores frames, and returns the tail that ends with them.
func (s store) extend(ctx context.Context, t tail, frames []byte) (tail, error) {
	if t.open = append(t.open, frames...); len(t.open) >= blobSize || len(t.loose) >= maxLoose {
		size := len(t.open) - len(t.open)%blobSize
		full, err := s.save(ctx, t.open[:size])
		if err != nil {
			return t, err
		}
		frames = slices.Clone(t.open[size:])
		t = tail{full: append(t.full, full...), open: frames}
	}
	loose, err := s.save(ctx, frames)
	t.loose = append(t.loose, loose...)
	return t, err
}

// commit makes next and t the log's, if the operations that it starts with succeed.
func (l *kvsLog) commit(ctx context.Context, operations []operation, next state, t tail) error {
	next.Token = rand.Uint64()
	text, _ := json.Marshal(next)
	operations = append(operations, token{name: tokenName(next.Token)}.issue(), put(stateKey, text), putBlobs(tailKey, slices.Concat(t.full, t.loose)))
	if err := l.store.compete(ctx, l.namespace, operations...); err != nil {
		l.broken = l.broken || !overtaken(err)
		return err
	}
	l.state, l.tail = next, t
	return nil
}

func (s state) spend() []operation { return token{name: tokenName(s.Token)}.spend() }

func (l *kvsLog) add(ctx context.Context, next state, frames []byte) error {
	t, err := l.store.extend(ctx, l.tail, frames)
	if err == nil {
		err = l.commit(ctx, l.state.spend(), next, t)
	}
	return describe(l.namespace, err)
}

func (l *kvsLog) Commit(ctx context.Context, frames []byte) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	if err := l.add(ctx, l.state, frames); err != nil {
		return err
	}
	if l.end += uint64(len(frames)); l.Size() > maxJournal {
		// If there is no room for a second file, the first goes on growing.
		_ = l.startJournal()
	}
	return nil
}

// startJournal makes one that starts at the end of the tail, and says so in its first frame.
func (l *kvsLog) startJournal() error {
	return l.Replace(journal.Append(nil, wire.AppendWord(nil, l.end)), l.end)
}

func (l *kvsLog) Rewrite(ctx context.Context, snapshot []byte, base uint64, frames []byte) error {
	parts, err := l.store.save(ctx, snapshot)
	if err != nil {
		return describe(l.namespace, err)
	}
	t, err := l.store.extend(ctx, tail{}, frames)
	if err != nil {
		return describe(l.namespace, err)
	}
	next := l.state
	next.Base = base
	if err = l.commit(ctx, append(l.state.spend(), putBlobs(snapshotDir+"."+snapshotName, parts)), next, t); err != nil {
		l.changed()
	}
	return describe(l.namespace, err)
}

func (l *kvsLog) Close(ctx context.Context, rest []byte) {
	defer l.unwatch()
	l.Release()
	if l.broken {
		return
	}
	next := l.state
	next.Journal = ""
	// A successor that came first has read the journal.
	if err := l.add(ctx, next, rest); err == nil || overtaken(err) {
		os.Remove(l.Path)
	}
}
