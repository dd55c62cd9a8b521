package client

import (
	"context"
	"encoding/json"

	"dyad/internal/local"
)

// Publish publishes a finished file of the producer directory, or everything
// below a directory.
func (c *Client) Publish(ctx context.Context, name string) error {
	req := request{Request: local.Request{Op: local.OpPublish, Flags: local.Tree}, producing: true, keepLink: true}
	_, err := c.callAt(ctx, name, req)
	return failed("publish", name, err)
}

// Fetch waits for a file as an open would, brings it to this node and returns
// its path. For a directory it fetches everything below.
func (c *Client) Fetch(ctx context.Context, name string) (path string, err error) {
	path, err = c.callAt(ctx, name, request{Request: local.Request{Op: local.OpFetch, Flags: local.Read | local.Tree}})
	if err != nil {
		return "", failed("fetch", name, err)
	}
	return path, nil
}

// Prefetch returns at once, and the service fetches those of the files that exist.
func (c *Client) Prefetch(ctx context.Context, names ...string) error {
	var batch []byte
	for i, name := range names {
		path, err := c.resolve(name, false, false)
		if err != nil {
			return failed("prefetch", name, err)
		}
		batch = append(append(batch, path...), 0)
		if i+1 < len(names) && len(batch) < local.MaxPayload/2 {
			continue
		}
		if err := c.call(ctx, local.Request{Op: local.OpPrefetch, Rest: batch}, nil, nil); err != nil {
			return failed("prefetch", name, err)
		}
		batch = batch[:0]
	}
	return nil
}

// Seal says that a directory is complete: nobody waits for a name that it lacks.
func (c *Client) Seal(ctx context.Context, dir string) error {
	_, err := c.callAt(ctx, dir, request{Request: local.Request{Op: local.OpSeal}, producing: true})
	return failed("seal", dir, err)
}

// Status is what "dyad status --json" prints.
type Status = local.Status

// NodeStatus is one node's row of a [Status].
type NodeStatus = local.NodeStatus

// Status asks every node of the group for its traffic, waits and unfinished files.
func (c *Client) Status(ctx context.Context) (Status, error) {
	var text []byte
	err := c.call(ctx, local.Request{Op: local.OpStatus}, func(reply local.Reply) error {
		text = append(text, reply.Payload...)
		return nil
	}, nil)
	var status Status
	if err == nil {
		err = json.Unmarshal(text, &status)
	}
	return status, err
}
