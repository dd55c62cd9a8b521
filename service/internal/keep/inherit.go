package keep

// Replicas go when the group stops. So those that are all that is left of a lost
// node's files first become their holder's own, which a later start finds.

import (
	"context"
	"fmt"
	"time"

	"dyad/internal/mirror"
	"dyad/internal/text"
)

// inheritTime bounds one request's share of the work.
const inheritTime = time.Second

// inherit reports whether it is to be called again.
func (k *Keeper) inherit(ctx context.Context, lost []string) (more bool, err error) {
	for _, node := range lost {
		k.ring.watch.Declare(node)
	}
	began := time.Now()
	for _, j := range k.allJobs() {
		replicas := j.space.Replicas()
		if !j.Replicates || replicas == nil {
			continue
		} else if err := j.space.Refresh(ctx); err != nil {
			return false, err
		}
		home := j.space.Use(replicas.Beside())
		defer home.Release()
		for _, e := range j.space.Entries(j.Name) {
			if more = time.Since(began) > inheritTime; more {
				break
			} else if !j.isHeir(e) {
				continue
			} else if err := home.File(e.Name).Inherit(replicas.File(e.Name), e); err != nil {
				return false, fmt.Errorf("it cannot take over %s from node %s, which is lost: %w", text.Name(e.Name), e.Owner, err)
			}
		}
		if err := j.space.Commit(ctx, false); err != nil || more {
			return more, err
		}
	}
	return false, nil
}

func (j *job) isHeir(e mirror.Entry) bool {
	k := j.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	// The heir is the node that would save the file.
	return j.isDuty(e) && k.ring.isLost(e.Owner) && k.ring.isDuty(mirror.Rule{}, e.Owner)
}
