package client

import (
	"cmp"
	"context"
	"slices"

	"dyad/internal/local"
	"dyad/internal/peer"
)

// CleanOptions are the flags of "dyad clean".
type CleanOptions struct {
	// Copies leaves what each node has published.
	Copies bool
	// DryRun removes nothing, and returns what would go.
	DryRun bool
	// Now does not first finish what [Client.Keep] has outstanding there.
	Now bool
	// EveryNamespace, with an empty name, cleans as "dyad stop --clean" does.
	EveryNamespace bool
}

// Cleaned is a file or a directory that [Client.Clean] would remove from a node.
type Cleaned = local.Cleaned

// Clean removes, on every node, what was published or copied at or below a name,
// or with an empty one in the whole namespace. Users' other files stay. If a
// node fails, the others are still cleaned, or listed.
func (c *Client) Clean(ctx context.Context, name string, options CleanOptions) ([]Cleaned, error) {
	var records []byte
	req := request{Request: local.Request{Op: local.OpClean}, keepLink: true, joined: &records}
	if options.Copies {
		req.Flags |= local.Copies
	}
	if options.DryRun {
		req.Flags |= local.DryRun
	}
	if options.EveryNamespace {
		req.Flags |= local.Tree
	}
	if options.Now {
		req.Flags |= local.Now
	}
	err := c.callBelow(ctx, "clean", name, req)
	listed, malformed := local.ParseCleaned(records)
	slices.SortFunc(listed, func(a, b Cleaned) int {
		return cmp.Or(peer.CompareNodes(a.Node, b.Node), cmp.Compare(a.Path, b.Path))
	})
	return listed, cmp.Or(err, malformed)
}
