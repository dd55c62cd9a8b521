package client

import (
	"context"
	"encoding/json"

	"dyad/internal/local"
	"dyad/internal/settings"
	"dyad/internal/text"
)

// KeepOptions say how to keep files. Dest, Replicas or both must be set.
type KeepOptions struct {
	// Dest is a directory that all nodes see. {node} in it stands for each file's owner.
	Dest string
	// Delete has renames and removals follow in Dest.
	Delete bool
	// Replicas is the number of copies to keep on other nodes.
	Replicas int
}

// Kept lists the rules, and the nodes whose share of the work is not counted.
type Kept = local.Kept

// Rule is a rule of "dyad keep", and what it has outstanding.
type Rule = local.Rule

// Unkept is a file in a [Rule] whose last try has failed.
type Unkept = local.Unkept

// Keep has the group keep, from now on, what is published at or below a name, or with
// an empty one in the whole namespace. It does not wait for that: [Client.AwaitKept] does.
func (c *Client) Keep(ctx context.Context, name string, options KeepOptions) (err error) {
	if options.Dest != "" {
		if options.Dest, err = settings.Absolute(options.Dest); err != nil {
			return err
		}
	}
	rule, _ := json.Marshal(local.Keeping{Dest: text.Exact(options.Dest), Delete: options.Delete, Replicas: options.Replicas})
	return c.callBelow(ctx, "keep", name, request{Request: local.Request{Op: local.OpKeep, Rest: rule}})
}

// CancelKeep ends the rules that [Client.Keep] made for a name. A destination stays as it is, and replicas go.
func (c *Client) CancelKeep(ctx context.Context, name string) error {
	return c.callBelow(ctx, "keep", name, request{Request: local.Request{Op: local.OpKeep, Flags: local.Abandon}})
}

// AwaitKept returns when all that is published at or below a name, or with an empty one in the
// namespace, has arrived, or else names what has not. It calls progress, if not nil, as it goes.
func (c *Client) AwaitKept(ctx context.Context, name string, progress func(Progress)) error {
	return c.callBelow(ctx, "keep", name, request{Request: local.Request{Op: local.OpKept, Flags: local.Wait}, onData: reportTo(progress)})
}

// Kept lists the rules of every namespace.
func (c *Client) Kept(ctx context.Context) (kept Kept, err error) {
	err = c.askJSON(ctx, local.Request{Op: local.OpKept, Flags: local.Tree}, &kept)
	return kept, err
}
