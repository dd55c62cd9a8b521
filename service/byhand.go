package service

import (
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/ledger"
)

// publishByHand publishes a file or a tree as it is.
func (c call) publishByHand(t target, tree bool) error {
	stamp, err := disk.Lstat(t.path)
	switch {
	case !t.publishes:
		return fail(unix.EINVAL, "only a producer directory publishes: set DYAD_PATH_PRODUCER to one that holds it")
	case isAbsent(err):
		return errAbsent
	case err != nil:
		return diskFailure("publish it", err)
	case stamp.IsDir() && tree:
		err = c.publishTree(t)
	case stamp.IsDir():
		return fail(unix.EISDIR, "it is a directory: publish the files in it")
	case !stamp.IsRegular() && !stamp.IsLink():
		return fail(unix.EINVAL, "only files and links can be published")
	default:
		if stamp.IsLink() {
			if _, inside, _ := t.store.linkTarget(t.name); !inside {
				return fail(unix.EINVAL, "the link leads out of the managed directory: copy the file in instead")
			}
		}
		err = c.publishNow(t)
	}
	if err != nil {
		return err
	}
	return c.commit()
}

// publishNow takes the user's word that a file is complete, unless another
// program that DYAD knows of is writing it.
func (c call) publishNow(t target) error {
	st := t.store
	st.lock(t.name)
	defer st.unlock(t.name)
	fd, stamp, err := disk.OpenToRead(t.path)
	if errors.Is(err, unix.ELOOP) {
		return st.publishLink(t.name)
	} else if err != nil {
		return diskFailure("read it to publish it", err)
	}
	defer unix.Close(fd)
	d, r := st.draft(t.name), st.Get(t.name)
	if d != nil && d.writers() > 0 && !d.writtenBy(c.program) && disk.HasWriter(t.path) {
		return fail(unix.EBUSY, "another program is writing it, and publishes it when it closes it")
	}
	if d == nil && r.Owned() && r.SurelyMatches(stamp) {
		return nil
	}
	d = st.draftFor(t.name, c.program)
	if h := d.holds[c.pid]; h != nil && !disk.HasWriter(t.path) {
		h.closed = true
	}
	if d.fsync, d.suspect = c.Fsync, true; c.PublishAtExit && d.atExit {
		d.leftAs, d.tainted = disk.Stamp{}, false
		return d.letGoOf()
	}
	var doubt ledger.Flags
	if !stamp.Vouches(fd) {
		doubt = ledger.Unvouched
	}
	if err = st.publish(t.name, fd, stamp, d, doubt); errors.Is(err, errMovedOn) {
		err = fail(unix.EBUSY, "it changed while it was being published: publish it once it is complete")
	}
	if err != nil {
		if r.Flags&(ledger.Begun|ledger.Held) == 0 {
			d.end()
		}
		return err
	}
	d.tainted = false
	d.unfinished.Store(nil)
	return d.rest()
}
