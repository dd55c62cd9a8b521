// Package leader is the part of a catalog that both back ends share. One node
// leads: it orders each namespace's batches in memory, answers the others, and
// keeps the logs in a Record, which is the Flux KVS or the group directory.
//
// The Record settles who leads. A node that gets no answer claims the next
// term there. The leader looks for such a claim four times a second, and answers
// only within a lease from its last look. Its successor waits out that lease,
// unless it knows that the process has gone. So two nodes never both answer.
//
// A batch is written to a file before it is acknowledged, and committed to the
// Record later. A successor reads both, and so goes on with the very same log.
// If the file was lost with its node, the others hand in what they have seen
// past the last commit, and append their own batches again.
package leader

import (
	"context"
	"errors"
)

// Term is one node's time as the leader. The zero Term comes before the first.
type Term struct {
	// Addr is on the catalog's own transport.
	Addr string `json:"addr"`
	// ID is random, and is the audience of requests.
	ID uint64 `json:"epoch"`
	// Number counts terms. It is zero for the holder of an earlier release.
	Number uint64 `json:"number,omitempty"`
	// Waits says that the term starts by waiting out its predecessor's lease.
	Waits bool `json:"waits,omitempty"`
}

// Silence is what a node knows of a leader that does not answer.
type Silence struct {
	// Refused says that nothing serves at its address.
	Refused bool
	// Isolated reports whether the fault is more likely this node's.
	Isolated func(context.Context) bool
}

// ErrBarred means that this node may not take over for now.
var ErrBarred = errors.New("this node cannot take over")

// Record is where a group keeps its logs, and the order of its leaders.
type Record interface {
	// Latest returns the last Term that was claimed.
	Latest(ctx context.Context) (Term, error)
	// Stand readies this node to succeed last, and reports whether that
	// leader's process has gone for sure. Resign undoes it.
	Stand(ctx context.Context, last Term, why Silence) (gone bool, err error)
	Resign()
	// Claim makes next the successor of last, unless that has one.
	Claim(ctx context.Context, last, next Term) (won bool, err error)
	// Deposed reports whether a Term has a successor.
	Deposed(ctx context.Context, term Term) (bool, error)
	// Open takes a namespace's log from its earlier leaders, who cannot change it
	// afterwards. The Log is nil for one that is missing, unless create is set.
	// Open may call changed, at any time, to have the Log opened anew.
	Open(ctx context.Context, term Term, namespace string, create bool, changed func()) (Log, Contents, error)
}

// Contents are a log as it is stored. Its batches are in the frames of package
// journal, and a position counts the bytes of all frames that were ever appended.
type Contents struct {
	Epoch, Lineage uint64
	// Snapshot stands for all before the position Base, and Tail follows it.
	Snapshot []byte
	Base     uint64
	Tail     []byte
	// CutFrom is the log's last epoch, if the end of that may be missing.
	CutFrom uint64
	// Behind says that frames are in the Record only once they are committed.
	Behind bool
}

// Log is one namespace in a Record. Only Write is called during another method.
type Log interface {
	// Write adds frames where a successor finds them, even if this process dies or freezes.
	Write(frames []byte) error
	// Commit records the frames that were written after those of the last Commit.
	Commit(ctx context.Context, frames []byte) error
	// Rewrite replaces all before base by a snapshot. tail is what has been committed since base.
	Rewrite(ctx context.Context, snapshot []byte, base uint64, tail []byte) error
	// Close commits the rest, if it can.
	Close(ctx context.Context, rest []byte)
}
