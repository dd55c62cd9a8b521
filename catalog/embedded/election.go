package embedded

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"syscall"
	"time"

	"dyad/catalog"
	"dyad/dtl"
)

// Locks alone cannot elect a holder: GPFS keeps flock within a node, and Lustre
// with localflock does so with every lock. A node that has the locks therefore
// asks whether the last holder still answers, and then claims to succeed it by
// making a link, which only one node can.
const (
	holderFile = "holder.json"
	// claimsDir has the address of each holder's successor, named for its epoch.
	claimsDir = "claims"
	// silenceTime is how long a holder that has lost its locks may take to answer.
	silenceTime = 2 * time.Second
)

// locks are the files whose locks a node has, until it closes them or dies.
type locks []*os.File

func (l locks) close() {
	for i := range l {
		l[len(l)-1-i].Close()
	}
}

// lock returns nil if another node has the locks.
func (g *Group) lock() (locks, error) {
	var held locks
	// Each kind has its own file, because NFS makes the two kinds conflict.
	for _, name := range []string{"holder.lock", "holder.fcntl"} {
		f, err := os.OpenFile(g.path(name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			held.close()
			return nil, err
		}
		if held = append(held, f); len(held) == 1 {
			err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		} else {
			err = syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
		}
		// Any other failure is a file system without locks, which claims can do without.
		if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EACCES) {
			held.close()
			return nil, nil
		}
	}
	return held, nil
}

func claimOn(holder address) string { return fmt.Sprintf("%s/%016x", claimsDir, holder.Epoch) }

// readAddress returns the zero address for a file that is missing or damaged.
func (g *Group) readAddress(name string) (at address) {
	text, _ := os.ReadFile(g.path(name))
	_ = json.Unmarshal(text, &at)
	return at
}

// takeOver makes this node the holder, or else learns of the one that answers.
func (c *Catalog) takeOver(lock locks) error {
	h, err := c.newHolder(lock)
	if err != nil {
		return err
	}
	own, _ := json.Marshal(h.address)
	last := c.readAddress(holderFile)
	for seen := map[address]bool{}; !seen[last]; last = c.readAddress(claimOn(last)) {
		seen[last] = true
		if c.answers(last) {
			h.close()
			c.follow(last)
			return nil
		} else if c.ctx.Err() != nil {
			h.close()
			return dtl.ErrClosed // the holder was given no time to answer
		}
		// NFS may make the link and still report that it exists.
		if err = c.place(claimOn(last), own, os.Link); !errors.Is(err, fs.ErrExist) || c.readAddress(claimOn(last)) == h.address {
			break
		}
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = c.place(holderFile, own, os.Rename)
	}
	if err != nil {
		h.close()
		return fmt.Errorf("cannot take over the catalog in the group directory (DYAD_GROUP): %w", err)
	}
	c.setHolder(h, h.address)
	c.background.Go(func() { c.watch(h) })
	c.config.Log.Info().Msg("this node holds the catalog")
	return nil
}

func (c *Catalog) answers(at address) bool {
	if at == (address{}) {
		return false
	}
	ctx, cancel := context.WithTimeout(c.ctx, silenceTime)
	defer cancel()
	pastTheEnd := catalog.Cursor{Epoch: at.Epoch, Offset: math.MaxInt64}
	return c.key.Fetch(ctx, c.caller, at.Addr, at.Epoch, encodeRequest(opRead, catalog.DefaultNamespace, pastTheEnd, nil), new(bytes.Buffer)) == nil
}

func (c *Catalog) follow(holder address) {
	c.setHolder(nil, holder)
	c.warning.Do(func() {
		c.config.Log.Warn().Msgf("the locks of the group directory %s are not shared between nodes, so a node that holds the catalog "+
			"is replaced once it is silent for %v: to avoid that, put DYAD_GROUP on a file system with shared locks", c.dir, silenceTime)
	})
}

// watch ends the term of a holder that was taken for dead while it was only slow.
func (c *Catalog) watch(h *holder) {
	for ticks := time.Tick(time.Second); c.readAddress(claimOn(h.address)) == (address{}); {
		select {
		case <-h.term.Done():
			return
		case <-ticks:
		}
	}
	c.setHolder(nil, c.readAddress(claimOn(h.address)))
	h.close()
	c.config.Log.Warn().Msg("another node has taken over the catalog")
}
