package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"dyad/catalog/internal/leader"
	"dyad/internal/retry"
)

// Locks alone cannot elect a leader: GPFS keeps flock within a node, and Lustre
// with localflock does so with every lock. So a node claims to succeed a leader
// by making a link, which only one node can. The locks tell that a process has gone.
const (
	holderFile = "holder.json"
	// claimsDir has each term's successor, named for its ID, and each term's staging directory.
	claimsDir = "claims"
	// lockTime is how long a node that has just taken the locks gets to make its claim.
	lockTime = 250 * time.Millisecond
)

// record is the leader.Record of one node.
type record struct {
	*Group
	lineage uint64
	log     zerolog.Logger

	mu   sync.Mutex
	held locks
}

func claimOn(term leader.Term) string { return fmt.Sprintf("%s/%016x", claimsDir, term.ID) }

// stagingOf is where a term's files are put together. Its successor removes it, so
// that a leader that was only frozen cannot rename a file over a log.
func (g *Group) stagingOf(term leader.Term) string { return g.path(claimOn(term) + ".new") }

// readTerm returns the zero Term for a file that is missing or damaged.
func (g *Group) readTerm(name string) (term leader.Term) {
	text, _ := os.ReadFile(g.path(name))
	_ = json.Unmarshal(text, &term)
	return term
}

func (r *record) Latest(context.Context) (leader.Term, error) {
	last := r.readTerm(holderFile)
	for seen := map[uint64]bool{0: true}; ; seen[last.ID] = true {
		next := r.readTerm(claimOn(last))
		if seen[next.ID] {
			return last, nil
		}
		last = next
	}
}

// tryLock reports whether this node has the locks.
func (r *record) tryLock() (locked bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held == nil {
		r.held, err = r.lock()
	}
	return r.held != nil, err
}

func (r *record) Stand(ctx context.Context, last leader.Term, why leader.Silence) (gone bool, err error) {
	if !why.Refused && why.Isolated(ctx) {
		return false, fmt.Errorf("%w, since it reaches no other node either", leader.ErrBarred)
	}
	for began := time.Now(); time.Since(began) < lockTime; {
		if locked, err := r.tryLock(); locked || err != nil {
			return why.Refused, err
		} else if now, _ := r.Latest(ctx); now != last {
			return false, nil
		} else if err := retry.Sleep(ctx, 2*time.Millisecond); err != nil {
			return false, err
		}
	}
	var mount unix.Statfs_t
	switch {
	case last.ID != 0 && last.Number == 0:
		return false, fmt.Errorf("%w from one that runs an older release: run `dyad stop`, and start one release on all nodes", leader.ErrBarred)
	case unix.Statfs(r.dir, &mount) != nil || mount.Type == unix.NFS_SUPER_MAGIC:
		// What a process has written there shows on other nodes only once it closes the file.
		return false, fmt.Errorf("%w while the last still has the lock of a group directory on NFS", leader.ErrBarred)
	}
	return false, nil
}

func (r *record) Resign() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held.close()
	r.held = nil
}

func (r *record) Claim(_ context.Context, last, next leader.Term) (won bool, err error) {
	if won, err = r.claim(last, next); err != nil {
		err = inGroupDir(err)
	}
	if !won {
		os.Remove(r.stagingOf(next))
	}
	return won, err
}

func (r *record) claim(last, next leader.Term) (won bool, err error) {
	for _, dir := range []string{r.path("logs"), r.path(claimsDir), r.stagingOf(next)} {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return false, err
		}
	}
	if err := r.upgrade(); err != nil {
		return false, err
	}
	text, _ := json.Marshal(next)
	err = r.place(claimOn(last), text, func(from, to string) error {
		if err := os.RemoveAll(r.stagingOf(last)); err != nil {
			return err
		}
		return os.Link(from, to)
	})
	// NFS may make the link and still report that it exists. A damaged claim counts for nothing.
	if first := r.readTerm(claimOn(last)); errors.Is(err, fs.ErrExist) && first != next && first.ID != 0 {
		return false, nil
	} else if err == nil || errors.Is(err, fs.ErrExist) {
		err = r.place(holderFile, text, os.Rename)
	}
	return err == nil, err
}

func (r *record) Deposed(_ context.Context, term leader.Term) (bool, error) {
	// A frozen predecessor may have kept the locks until now.
	_, _ = r.tryLock()
	_, err := os.Stat(r.path(claimOn(term)))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func inGroupDir(err error) error { return fmt.Errorf("in the group directory (DYAD_GROUP): %w", err) }
