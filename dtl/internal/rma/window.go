package rma

// This file decides how many bytes are in flight.

import (
	"dyad/dtl"
	"dyad/dtl/rdma"
)

const (
	// A stream starts with firstWindow pieces under way, and keeps at least leastWindow.
	firstWindow, leastWindow = 4, 2
	// usualPool is the size of a pool that the libraries' locked memory allows for.
	// A fast link gets up to largestPool: what it carries in coveredTime seconds.
	usualPool, largestPool = 10, 32
	coveredTime            = 0.002
)

// window is how many pieces one stream has under way. It grows while the stream
// has to wait for them, and shrinks while they wait for a slow disk.
type window struct{ pieces, most int }

// adapt takes the pieces under way, when the first is next to be written.
func (w *window) adapt(pieces []*piece) {
	switch {
	case !pieces[0].isDone() && len(pieces) >= w.pieces:
		w.pieces = min(w.pieces+1, w.most)
	case len(pieces) > 1 && pieces[0].isDone() && pieces[1].isDone():
		w.pieces = max(w.pieces-1, min(leastWindow, w.most))
	}
}

// poolSize returns the buffers for each role, and a function to call when they are gone.
func poolSize(config dtl.Config) (size int, release func()) {
	size = min(max(int(rdma.FastestLink()*coveredTime/pieceSize), usualPool), largestPool)
	if config.InFlight > 0 {
		size = int(max(1, config.InFlight/pieceSize))
	}
	if active, _ := rdma.Ports(); size <= usualPool || len(active) == 0 {
		return size, func() {}
	}
	release, err := rdma.Reserve(2 * (size - usualPool) * pieceSize)
	if err != nil {
		config.Log.Warn().Err(err).Msgf("keeping %d MiB in flight, and not %d", usualPool, size)
		return usualPool, func() {}
	}
	return size, release
}
