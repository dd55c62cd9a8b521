package client

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"dyad/internal/local"
)

// DescribePublished is [Client.Published] with what [Client.Describe] says of
// each name, as "dyad ls -l" gives it. It asks for many files at a time.
func (c *Client) DescribePublished(ctx context.Context, dir string) ([]Info, error) {
	names, err := c.Published(ctx, dir)
	if err != nil {
		return nil, err
	}
	infos := make([]Info, 0, len(names))
	for batch := range slices.Chunk(names, local.MaxDescribed) {
		described, err := c.describeAll(ctx, dir, batch)
		if err != nil {
			return nil, failed("list", dir, err)
		}
		for i, d := range described {
			info := Info{batch[i], local.Location{Version: d.Version, Size: d.Size, Mtime: d.Mtime, Mode: d.Mode, Owner: d.Owner}}
			if d.Outcome == 0 {
				info, err = c.Describe(ctx, dir+"/"+batch[i])
				if errors.Is(err, syscall.ENOENT) {
					continue // withdrawn since the listing
				} else if err != nil {
					return nil, err
				}
			}
			infos = append(infos, info)
		}
	}
	return infos, nil
}

func (c *Client) describeAll(ctx context.Context, dir string, names []string) (all []local.Description, err error) {
	_, err = c.callAt(ctx, dir, request{
		Request: local.Request{Op: local.OpDescribe, Flags: local.NoWait, Rest: local.JoinStrings(names)},
		onDone: func(reply local.Reply) (err error) {
			all, err = local.ParseDescriptions(reply.Payload, len(names))
			return err
		},
	})
	if errors.Is(err, syscall.EPROTO) {
		// An older service answers only for one name at a time.
		return make([]local.Description, len(names)), nil
	}
	return all, err
}
