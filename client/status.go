package client

import (
	"context"
	"encoding/json"

	"dyad/internal/local"
)

// Service describes this node's service.
type Service struct {
	// Node is the node's name in the group.
	Node string
	// Producer and Consumer are the directories that it was started with, or "".
	Producer, Consumer string
	// Posix says that the group was started with --posix.
	Posix bool
}

// Service returns what the service said of itself when the client connected.
func (c *Client) Service() Service { return c.service }

// Status is what "dyad status --json" prints.
type Status = local.Status

// NodeStatus is one node's row of a [Status].
type NodeStatus = local.NodeStatus

// Pending is a program that waits or writes, or a file that is unfinished, in a [NodeStatus].
type Pending = local.Pending

// Status asks every node of the group for its traffic, waits and unfinished files.
func (c *Client) Status(ctx context.Context) (status Status, err error) {
	err = c.askJSON(ctx, local.Request{Op: local.OpStatus}, &status)
	return status, err
}

// Probe is the result of one trial transfer.
type Probe = local.Probe

// Probe tries a small transfer from each node over each transport, as "dyad doctor" does.
func (c *Client) Probe(ctx context.Context) (probes []Probe, err error) {
	err = c.askJSON(ctx, local.Request{Op: local.OpProbe}, &probes)
	return probes, err
}

func (c *Client) askJSON(ctx context.Context, req local.Request, answer any) error {
	text, _, err := c.collect(ctx, req)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}
