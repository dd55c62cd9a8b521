package node

import (
	"context"

	"dyad/internal/failure"
	"dyad/internal/local"
	"dyad/internal/peer"
)

// Clean removes on every node what was published or copied at or below a path.
// Without a path that is the whole namespace or, with local.Tree, all of them.
// With local.DryRun it only returns the records of local.Cleaned.
func (c *Caller) Clean(ctx context.Context, path string, flags local.Flags) ([]byte, error) {
	namespace, name, err := c.Scope(path)
	if err != nil {
		return nil, err
	} else if path == "" && flags.Has(local.Tree) {
		namespace = ""
	}
	var how peer.Flags
	if flags.Has(local.Copies) {
		how |= peer.OnlyCopies
	}
	if flags.Has(local.DryRun) {
		how |= peer.DryRun
	} else if !flags.Has(local.Now) {
		how |= peer.SparesUnsaved
	}
	listed, err := c.fetch.Router.Clean(ctx, namespace, name, how)
	if err != nil && ctx.Err() != nil {
		return nil, failure.Interrupted(ctx, "a node has not finished cleaning")
	}
	return listed, err
}
