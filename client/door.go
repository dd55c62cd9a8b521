package client

import (
	"context"
	"slices"
	"syscall"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// Door is the Client with which "dyad mount" makes one process's calls for it.
// Programs have no use for it.
type Door struct{ *Client }

// NewDoor connects at its first call. The directories in env must be real paths.
func NewDoor(stateDir string, env settings.Env, pid int, notice func(line string)) Door {
	c := &Client{options: &options{notice: notice, patience: local.RestartPatience, stateDir: stateDir},
		env: env, producer: env[producerVariable], consumer: env[consumerVariable], actsFor: pid}
	c.closed, c.cancel = context.WithCancel(context.Background())
	return Door{c}
}

// Call makes one request, and returns its last frame.
func (d Door) Call(ctx context.Context, req local.Request, onData func(local.Reply) error) (done local.Reply, err error) {
	err = d.call(ctx, req, onData, func(reply local.Reply) error {
		done = reply
		done.Payload = slices.Clone(reply.Payload)
		return nil
	})
	return done, err
}

// Unlink is unlink(2).
func (d Door) Unlink(ctx context.Context, path string) error {
	return d.unlink(ctx, path, 0, syscall.Unlink)
}

// Rmdir is rmdir(2).
func (d Door) Rmdir(ctx context.Context, path string) error {
	return d.unlink(ctx, path, local.Tree, syscall.Rmdir)
}

// RenameWith is [Client.Rename] with local.Exclusive, local.Exchange or no flag.
func (d Door) RenameWith(ctx context.Context, from, to string, flags local.Flags) error {
	return d.rename(ctx, from, to, flags)
}

// Make reserves a name, has create make it, and reports it.
func (d Door) Make(ctx context.Context, path string, create func(path string) error) error {
	return d.makeLink(ctx, path, create)
}

// Change brings a file or a link to this node, has set change it, and reports that.
func (d Door) Change(ctx context.Context, path string, set func(path string) error) error {
	return d.changeHere(ctx, path, false, set)
}
