package service

import (
	"fmt"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/ledger"
	"dyad/internal/mirror"
)

// resolveShared is for a file that the program's node sees without a fetch.
func (c call) resolveShared(t target, q query, l localFile, e mirror.Entry) error {
	switch verdict := c.askOwner(e); {
	case verdict == doubted && !q.synced:
		return errUnconfirmed
	case verdict == changing && c.willWait(t, q):
		return c.explain(t, e, errChanging)
	case verdict == changing, e.Kind == mirror.Link && l.stamp.IsLink():
		return nil
	}
	// Opening makes a network file system look at the server again.
	fd, stamp, err := disk.OpenToRead(t.path)
	if err == nil {
		unix.Close(fd)
	}
	if err != nil || stamp.Size != e.Size {
		return &blocked{reason: fmt.Sprintf("node %s has published it, but it has not appeared whole here; "+
			"if the two do not share this directory, unset DYAD_SHARED_STORAGE and DYAD_SERVICE_MUX", e.Owner), polled: true}
	}
	return c.recordTwin(t, stamp, e)
}

// isTwin reports whether a stranger has the published bytes.
func isTwin(t target, l localFile, e mirror.Entry) (same bool) {
	if e.Kind == mirror.Link {
		target, _, _ := t.store.linkTarget(t.name)
		same = target == e.Text
	} else if fd, stamp, err := disk.OpenToRead(t.path); err == nil {
		defer unix.Close(fd)
		if same = stamp == l.stamp && stamp.Size == e.Size; same && e.Flags&mirror.Summed != 0 {
			sum, err := checksum.File(fd, stamp.Size)
			same = err == nil && sum == e.Sum
		} else {
			same = same && stamp.Mtime == e.Mtime
		}
	}
	return same
}

func (c call) recordTwin(t target, stamp disk.Stamp, e mirror.Entry) error {
	t.store.lock(t.name)
	defer t.store.unlock(t.name)
	r := copyRecord(t.store.Get(t.name), e, stamp)
	r.State, r.Ctime = ledger.Twin, stamp.Ctime
	if err := t.store.Put(t.name, r); err != nil {
		return diskFailure("record it", err)
	}
	return nil
}
