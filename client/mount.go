package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// NodeFailure is a node, and why it could not do something.
type NodeFailure = local.NodeFailure

// MountError lists the nodes that could not mount or unmount.
type MountError []NodeFailure

func (e MountError) Error() string {
	text := fmt.Sprintf("node %s: %s", e[0].Node, e[0].Error)
	if len(e) > 1 {
		text += fmt.Sprintf(" (%d nodes failed in all)", len(e))
	}
	return text
}

// Mount shows the client's namespace through FUSE at a path on every node, as "dyad mount"
// does. {node} in the path stands for each node's name. If a node fails, none keeps the
// mount, and the error is a [MountError].
func (c *Client) Mount(ctx context.Context, point string) error {
	if point == "" {
		return errors.New("the mount point is empty")
	}
	return c.mount(ctx, point, 0)
}

// Unmount undoes [Client.Mount]; with an empty path, for every mount. A node on which a program uses it keeps it.
func (c *Client) Unmount(ctx context.Context, point string) error {
	return c.mount(ctx, point, local.Abandon)
}

func (c *Client) mount(ctx context.Context, point string, flags local.Flags) (err error) {
	if point != "" {
		if point, err = settings.Absolute(point); err != nil {
			return err
		}
	}
	text, _, err := c.collect(ctx, local.Request{Op: local.OpMount, Flags: flags, Path: point, Rest: []byte(c.namespace)})
	var failures MountError
	if err == nil {
		err = json.Unmarshal(text, &failures)
	}
	if len(failures) > 0 {
		return failures
	}
	return err
}
