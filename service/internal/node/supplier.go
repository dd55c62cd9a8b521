package node

import (
	"context"
	"time"

	"dyad/client/fetch"
	"dyad/internal/mirror"
)

// streakToGuess is how many short waits for one owner precede a guess.
const streakToGuess = 8

// supplier is the node whose small files a program takes as they appear.
type supplier struct {
	node   string
	streak int
}

// note counts a wait, and the entry that ended it, if any did.
func (s *supplier) note(e mirror.Entry, waited time.Duration) {
	if e.Owner != s.node || e.Version == 0 || e.Size > fetch.SmallFile || waited > fetch.ExpectTime {
		s.node, s.streak = e.Owner, 0
	} else {
		s.streak++
	}
}

// waitAtSupplier guesses that an absent name will come from the program's
// supplier, and waits for it there. It reports whether the file is now here.
func (c *Caller) waitAtSupplier(ctx context.Context, t target) (e mirror.Entry, ok bool) {
	if c.supplier.streak < streakToGuess {
		return e, false
	}
	if c.supplier.node != c.node.store.Node && !c.sharesStorage() && !c.bounded() {
		e, ok = c.takeFrom(ctx, c.supplier.node, t)
	}
	if ok {
		c.node.store.Metrics.FilesHandedOver.Add(1)
	} else {
		c.supplier.streak = 0
	}
	return e, ok
}

func (c *Caller) takeFrom(ctx context.Context, node string, t target) (mirror.Entry, bool) {
	e, body, ok := c.fetch.Expect(ctx, node, t.Name, c.space.Withdrawn(t.Name))
	if !ok || c.space.Displaced(e.Name, e.Owner, e.Version) {
		return e, false
	}
	transfer, begun := t.BeginTransfer(e.Version)
	if !begun {
		return e, false
	}
	defer transfer.End(nil)
	c.space.NoteEarly(e)
	return e, c.installSmall(ctx, transfer, e, body)
}
