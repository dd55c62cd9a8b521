package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"dyad/internal/local"
)

// CleanOptions are the flags of "dyad clean".
type CleanOptions struct {
	// Copies leaves what each node has published.
	Copies bool
	// DryRun removes nothing, and returns what would go.
	DryRun bool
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
	var err error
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
	if name != "" {
		req.Path, err = c.resolve(ctx, name, req)
	}
	if err == nil {
		err = c.send(ctx, req)
	}
	// The service refuses a path that is not managed, and its line lists the directories.
	if refusal, ok := errors.AsType[*ServiceError](err); ok && refusal.Errno == syscall.EINVAL && !c.manages(req.Path, false) {
		err = unmanagedError{refusal}
	}
	if name != "" {
		err = failed("clean", name, err)
	}
	listed, malformed := local.ParseCleaned(records)
	slices.SortFunc(listed, func(a, b Cleaned) int {
		return cmp.Or(len(a.Node)-len(b.Node), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Path, b.Path))
	})
	return listed, cmp.Or(err, malformed)
}
