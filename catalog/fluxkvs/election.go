//go:build flux

package fluxkvs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"dyad/catalog/internal/leader"
	"dyad/internal/retry"
)

// The latest term lies in the primary namespace, beside a token for its successor's claim.
const (
	leaderDir = prefix + "leader"
	termKey   = leaderDir + ".term"
)

func (r *record) Latest(ctx context.Context) (term leader.Term, err error) {
	var text []byte
	if err = r.store.lookup(ctx, primary, termKey, 0, &text); errors.Is(err, syscall.ENOENT) {
		return term, nil
	} else if err == nil {
		err = json.Unmarshal(text, &term)
	}
	if err != nil {
		err = fmt.Errorf("read the key %s from Flux: %w", termKey, err)
	}
	return term, err
}

// Stand spreads out the claims of a large instance, since each takes the KVS a
// commit to refuse. Rank 0 goes first: an instance does not outlive its node.
func (r *record) Stand(ctx context.Context, _ leader.Term, why leader.Silence) (gone bool, err error) {
	if r.rank > 0 {
		err = retry.Sleep(ctx, 5*time.Millisecond+rand.N(min(time.Duration(r.size)*time.Millisecond, time.Second/2)))
	}
	return why.Refused, err
}

func (r *record) Resign() {}

func (r *record) Claim(ctx context.Context, last, next leader.Term) (won bool, err error) {
	condition := []operation{claim(leaderDir)}
	if last.ID != 0 {
		condition = token{leaderDir, tokenName(last.ID)}.spend()
	}
	text, _ := json.Marshal(next)
	err = r.store.compete(ctx, primary, append(condition, token{leaderDir, tokenName(next.ID)}.issue(), put(termKey, text))...)
	if overtaken(err) {
		return false, nil
	}
	return err == nil, err
}

func (r *record) Deposed(ctx context.Context, term leader.Term) (bool, error) {
	latest, err := r.Latest(ctx)
	return err == nil && latest != term, err
}
