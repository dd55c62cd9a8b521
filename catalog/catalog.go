// Package catalog defines what the nodes of a group share: a secret, a roster,
// and for each namespace an ordered log of batches. A back end treats batches
// as opaque. Encoding entries, grouping commits and mirroring the log are
// written once, above this interface.
package catalog

import (
	"context"
	"errors"
	"iter"
)

const (
	// MaxBatch bounds the size of a batch.
	MaxBatch = 60 << 10
	// DefaultNamespace holds the names of programs that choose no namespace.
	DefaultNamespace = "dyad"
)

// ErrNoMember means that the roster has no such node.
var ErrNoMember = errors.New("the node has not joined the group")

// Cursor is a position in a log. The zero Cursor is its start.
type Cursor struct {
	// Epoch changes whenever batches may have been lost. Offsets of
	// different epochs cannot be compared.
	Epoch uint64
	// Offset grows with each batch; its unit is the back end's.
	Offset uint64
}

// Batch is what one Append added.
type Batch struct {
	Data []byte
	// End is the Offset of the Cursor that follows this batch.
	End uint64
}

// Page is a stretch of a log.
type Page struct {
	// Epoch is the log's present epoch. If it is not that of the Cursor that
	// was passed, Batches start at the beginning of the log.
	Epoch uint64
	// Lineage changes only when a user removes the namespace, and so asks
	// for its names to be forgotten. It and Epoch may be zero while nothing
	// has been appended.
	Lineage uint64
	Batches []Batch
	// More says that the page was cut short to bound its size.
	More bool
}

// Catalog is one node's connection to the group. It is safe for concurrent
// use, and every call returns soon after its context ends.
type Catalog interface {
	// Secret returns the group's secret: 32 bytes, the same on every node.
	Secret(ctx context.Context) ([]byte, error)

	// Announce sets this node's card in the roster. An empty card removes it.
	Announce(ctx context.Context, node string, card []byte) error
	// Member returns the card that node announced last, or ErrNoMember.
	Member(ctx context.Context, node string) ([]byte, error)
	// Members returns every card, by node.
	Members(ctx context.Context) (map[string][]byte, error)

	// Append adds a batch of 1 to MaxBatch bytes to the namespace's log,
	// creating the namespace if it is missing. Its cost does not grow with
	// the log. After an error the batch may or may not be there.
	Append(ctx context.Context, namespace string, batch []byte) error

	// Read returns the batches after from, in the one order that every node
	// sees. Following More to the end yields every batch whose Append had
	// returned, on any node, before Read was called. A missing namespace
	// reads as empty and is not created.
	Read(ctx context.Context, namespace string, from Cursor) (Page, error)

	// Await is Read, except that it need not be up to date, and that it
	// blocks until there is a batch or a new epoch to report. It may also
	// return an empty page after a few seconds.
	Await(ctx context.Context, namespace string, from Cursor) (Page, error)

	// Close ends the calls in flight and releases everything.
	Close() error
}

// AppendReader is a Catalog that can do Append and then Read in one exchange.
type AppendReader interface {
	AppendAndRead(ctx context.Context, namespace string, batch []byte, from Cursor) (Page, error)
}

// Selective is a Catalog that can let batches gather until one is wanted.
type Selective interface {
	// AwaitKeys is Await, except that a batch with none of the keys may not end it
	// for a quarter of a second. Host.Keys says which a batch has.
	AwaitKeys(ctx context.Context, namespace string, from Cursor, keys []uint64) (Page, error)
}

// Hosted is a Catalog in which one node, the leader, answers the others. On its
// own it uses one fixed transport, and its logs keep every batch.
type Hosted interface {
	// Attach lets the Catalog use what a service has.
	Attach(Host)
	// Serve adds to reply the answer to a request that another node made with a Call.
	Serve(ctx context.Context, request, reply []byte) ([]byte, error)
	// Role reports whether this node leads, or else the mode in which it calls the one that does.
	Role() (leads bool, mode string)
}

// Call takes a request to another node's Serve, and returns the reply.
type Call func(ctx context.Context, request []byte) ([]byte, error)

// Host is what a service offers its Catalog.
type Host struct {
	// Node is the name by which other nodes Connect to this one.
	Node string
	// Connect returns a Call over the transport that users chose, and its mode.
	Connect func(ctx context.Context, node string) (Call, string, error)
	// ReachesOthers reports whether that transport reaches any node but one.
	ReachesOthers func(ctx context.Context, but string) bool
	// Isolated reports whether this node, rather than one other, is cut off from the group.
	Isolated func(context.Context) bool
	// Keys visits those of a batch, for Selective. It may be nil.
	Keys func(batch []byte, visit func(key uint64))
	// Compact returns a snapshot: batches that mean the same as the whole log that
	// it is given. A Cursor that lies before a snapshot's end is given the snapshot,
	// in the same epoch, so its first batch must tell readers to start over. It may be nil.
	Compact func(ctx context.Context, log iter.Seq[[]byte]) ([][]byte, error)
}
