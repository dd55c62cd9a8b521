package node

// While a program waits for a file that is being written, the blocks that are
// there already travel. Nothing depends on them: the fetch of the published
// version keeps those that match its sums, and gets the rest.

import (
	"context"
	"errors"
	"slices"
	"time"

	"dyad/client/fetch"
	"dyad/internal/failure"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/internal/retry"
	"dyad/internal/trace"
	"dyad/service/internal/store"
)

// fetchEarly sees to it that the blocks of the awaited file travel, if a node is writing it.
func (w *wait) fetchEarly(ctx context.Context) {
	if w.early != nil && w.early.Wanted() {
		return
	}
	w.leaveEarly()
	if w.node.store.NoChecksum || len(w.earlySources(w.file)) == 0 {
		return
	}
	early, begun := w.file.JoinEarly(w.reader(), w.Capacity)
	id := request.ID(ctx)
	if w.early = early; begun && !w.inBackground(func(worker *Caller) { worker.fillEarly(id, early) }) {
		early.End()
	}
}

func (w *wait) leaveEarly() {
	if w.early != nil {
		w.early.Leave()
		w.early = nil
	}
}

// earlySources returns the nodes that may be writing a file which would have to be fetched.
func (c *Caller) earlySources(f store.File) []string {
	nodes := slices.DeleteFunc(c.space.Writers(f.Name), c.sharesStorageWith)
	if len(nodes) > 0 && f.BeingWritten() {
		return nil
	}
	return nodes
}

// fillEarly runs until a fetch takes the blocks, or nobody waits for the file or writes it.
func (c *Caller) fillEarly(id uint64, early *store.Early) {
	defer early.End()
	ctx, end := request.New(c.node.store.Background.Context(), id, 0)
	defer end()
	ctx, stop := request.WhileWanted(ctx, early.Wanted, failure.ErrGaveUp)
	defer stop()
	backoff := retry.New(5*time.Millisecond, 400*time.Millisecond)
	for turn := 0; early.Open(); turn++ {
		writers := c.earlySources(early.File)
		if len(writers) == 0 {
			return
		}
		err := c.followEarly(ctx, early, writers[turn%len(writers)])
		refusal, _ := errors.AsType[peer.Refusal](err)
		switch _, cannotStore := errors.AsType[*peer.SinkError](err); {
		case cannotStore && !errors.Is(err, store.ErrEarlyEnded):
			// The fetch will find room, or say why there is none.
			early.Drop()
			<-ctx.Done()
		case refusal.Status == peer.Changing, refusal.Status == peer.Broken:
			early.Drop()
		}
		if backoff.Pause(ctx) != nil {
			return
		}
	}
}

// followEarly gets blocks from a writer's node, or from the one that it names, until that fails or nobody waits.
func (c *Caller) followEarly(ctx context.Context, early *store.Early, writer string) error {
	from, flags := fetch.Draft{Consumer: &c.fetch, Node: writer, Name: early.Name}, peer.AsOwner|peer.MayRedirect
	for early.Wanted() {
		offset, began := early.Offset(), time.Now()
		err := from.Early(ctx, flags, early.Old, offset, early)
		if early.EndReply(); early.Offset() > offset {
			c.record(trace.Event{Kind: trace.Transfer, Name: early.Name, Peer: from.Node, Size: early.Offset() - offset, Note: "while it was written"}, began)
		}
		_, cannotStore := errors.AsType[*peer.SinkError](err)
		switch refusal, _ := errors.AsType[peer.Refusal](err); {
		case err == nil:
		case refusal.Status == peer.Redirect && flags&peer.MayRedirect != 0:
			from.Node, flags = string(refusal.Text), 0
		case flags&peer.AsOwner == 0 && !cannotStore:
			from.Node, flags = writer, peer.AsOwner
		default:
			return err
		}
	}
	return nil
}
