package client

import (
	"context"
	"encoding/json"

	"dyad/internal/local"
	"dyad/internal/trace"
)

// Reason says what state a name is in. Its Cause is a word such as "writing" or "spelling".
type Reason = local.Reason

// Why asks every node about a name, as "dyad why" does. It never waits for the name.
func (c *Client) Why(ctx context.Context, name string) (reason Reason, err error) {
	var answer []byte
	if err = c.callBelow(ctx, "why", name, request{Request: local.Request{Op: local.OpWhy}, joined: &answer}); err == nil {
		err = json.Unmarshal(answer, &reason)
	}
	return reason, err
}

// Timeline is what the nodes have recorded. Its methods WriteJSON, WriteSVG and WriteSummary give what "dyad trace" does.
type Timeline = trace.Timeline

// ErrNoTrace means that the group was started without --trace.
var ErrNoTrace = trace.ErrOff

// Trace gathers the events of all nodes.
func (c *Client) Trace(ctx context.Context) (*Timeline, error) {
	parts, _, err := c.collect(ctx, local.Request{Op: local.OpTrace})
	if err != nil {
		return nil, err
	}
	return trace.Parse(parts)
}
