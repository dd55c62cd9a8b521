package node

// This file has the rules for nodes that see one another's storage.

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"dyad/client/fetch"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/mirror"
	"dyad/service/internal/store"
)

// rankOf reads a node's name as a Flux rank.
func rankOf(node string) uint32 {
	rank, err := strconv.ParseUint(node, 10, 32)
	if err != nil {
		return local.NoRank
	}
	return uint32(rank)
}

func (p *program) sharesStorage() bool { return p.SharedStorage || p.ServiceMux > 1 }

// sharesStorageWith reports whether the program sees a node's files itself.
func (p *program) sharesStorageWith(node string) bool {
	if p.SharedStorage || p.ServiceMux <= 1 {
		return p.SharedStorage
	}
	mine, theirs, mux := rankOf(p.node.store.Node), rankOf(node), uint32(p.ServiceMux)
	return mine != local.NoRank && theirs != local.NoRank && mine/mux == theirs/mux
}

// decideShared is for a file that the program's node sees without a fetch.
func (c *Caller) decideShared(ctx context.Context, t target, q query, here *store.Local, e mirror.Entry) error {
	switch verdict := c.fetch.AskOwner(ctx, e); {
	case verdict == fetch.Unconfirmed && !q.refreshed:
		return errUnconfirmed
	case verdict == fetch.Changing && c.willWait(t, q):
		return c.waitIfChanging(t, e, failure.ErrChanging)
	case verdict == fetch.Changing, e.Kind == mirror.Link && here.Stamp.IsLink():
		return nil
	}
	// Opening makes a network file system look at the server again.
	fd, stamp, err := disk.OpenToRead(t.Path)
	if err == nil {
		unix.Close(fd)
	} else if !failure.IsAbsent(err) && !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ESTALE) {
		return failure.Disk("open it", err)
	}
	if err != nil || stamp.Size != e.Size {
		return &blocked{reason: fmt.Sprintf("node %s has published it, but it has not appeared whole here; "+
			"if the two do not share this directory, unset DYAD_SHARED_STORAGE and DYAD_SERVICE_MUX", e.Owner), polled: true}
	}
	return t.RecordIdentical(stamp, e)
}
