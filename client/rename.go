package client

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
)

// Rename renames a file or a tree at once for every node, and moves no bytes.
// One of the two may be an absolute path that is not managed.
func (c *Client) Rename(ctx context.Context, oldName, newName string) error {
	return linkFailed("rename", oldName, newName, c.rename(ctx, oldName, newName, 0))
}

// rename takes local.Exclusive or local.Exchange.
func (c *Client) rename(ctx context.Context, oldName, newName string, flags local.Flags) error {
	from, to, declined, err := c.move(ctx, local.OpMove, flags, oldName, newName)
	switch {
	case !declined:
		return err
	case flags == 0:
		return c.renameHere(ctx, from, to)
	}
	return c.renameHereWith(ctx, from, to, flags)
}

// Link makes newName a hard link. Under --posix the two names stay one file;
// otherwise other nodes see two.
func (c *Client) Link(ctx context.Context, oldName, newName string) error {
	from, to, declined, err := c.move(ctx, local.OpLink, 0, oldName, newName)
	if declined {
		_, err = c.prepare(ctx, from, local.OpOpen, local.Read)
	}
	if declined && err == nil && c.manages(to, false) {
		err = c.makeLink(ctx, to, func(resolved string) error { return syscall.Link(from, resolved) })
	} else if declined && err == nil {
		err = syscall.Link(from, to)
	}
	return linkFailed("link", oldName, newName, err)
}

// move asks for a rename or a link. If that is left to the client, it returns the two real paths.
func (c *Client) move(ctx context.Context, op local.Op, flags local.Flags, oldName, newName string) (from, to string, declined bool, err error) {
	from, fromFlags, fromErr := c.resolveEnd(ctx, oldName)
	to, toFlags, toErr := c.resolveEnd(ctx, newName)
	switch fromManaged, toManaged := c.manages(from, false), c.manages(to, false); {
	case fromErr != nil || toErr != nil:
		return "", "", false, cmp.Or(fromErr, toErr)
	case !fromManaged && !toManaged:
		return "", "", false, ErrUnmanaged
	case !fromManaged || !toManaged:
		return from, to, true, nil
	}
	to, outcome, err := c.ask(ctx, to, false, local.Request{Op: op, Flags: flags | fromFlags | toFlags, Version: rand.Uint64(), Rest: []byte(from)})
	return from, to, err == nil && outcome&local.Declined != 0, err
}

// resolveEnd brings the links and directories on the way to a name up to date.
func (c *Client) resolveEnd(ctx context.Context, name string) (resolved string, flags local.Flags, err error) {
	file, flags, err := c.lastName(name)
	if err == nil {
		_, _, err = c.ask(ctx, file, false, local.Request{Op: local.OpLocate})
	}
	if err != nil && !errors.Is(err, syscall.ENOENT) && !errors.Is(err, ErrUnmanaged) {
		return "", 0, err
	}
	resolved, err = c.resolve(ctx, file, request{keepLink: true})
	return resolved, flags, err
}

// prepare is ask for a path that may be absent or unmanaged.
func (c *Client) prepare(ctx context.Context, resolved string, op local.Op, flags local.Flags) (local.Outcome, error) {
	_, outcome, err := c.ask(ctx, resolved, false, local.Request{Op: op, Flags: flags})
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, ErrUnmanaged) {
		return 0, nil
	}
	return outcome, err
}

func (c *Client) renameHere(ctx context.Context, from, to string) error {
	if _, err := c.prepare(ctx, from, local.OpFetch, local.Tree); err != nil {
		return err
	}
	target, err := c.prepare(ctx, to, local.OpStat, 0)
	if err != nil {
		return err
	}
	source, err := os.Lstat(from)
	// The service would set a file aside that comes onto a published name without a writer.
	holds := err == nil && !source.IsDir() && from != to && target&(local.Published|local.Placeholder) != 0
	switch {
	case err != nil:
		return errors.Unwrap(err)
	case holds:
		err = c.tell(ctx, local.OpHold, local.Write|local.Truncate, to)
	case source.IsDir() && target&local.Placeholder != 0:
		return syscall.ENOTDIR
	case source.IsDir():
		// The kernel replaces only an empty directory, and must see that it is not.
		_, err = c.prepare(ctx, to, local.OpFetch, local.Tree)
	}
	if err != nil {
		return err
	}
	if err := syscall.Rename(from, to); err != nil {
		if holds {
			_ = c.tell(ctx, local.OpRelease, local.Failed, to)
		}
		return err
	}
	return c.tellRenamed(ctx, from, to, 0)
}

// renameHereWith is renameHere for the two kinds of rename that replace nothing.
func (c *Client) renameHereWith(ctx context.Context, from, to string, flags local.Flags) error {
	op, prepares, how := local.OpReserve, local.Flags(0), uint(unix.RENAME_NOREPLACE)
	if flags.Has(local.Exchange) {
		op, prepares, how = local.OpFetch, local.Tree, unix.RENAME_EXCHANGE
	}
	if _, err := c.prepare(ctx, from, local.OpFetch, local.Tree); err != nil {
		return err
	}
	target, err := c.prepare(ctx, to, op, prepares)
	if err != nil {
		return err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, how); err != nil {
		if target&local.Track != 0 {
			_ = c.tell(ctx, local.OpRelease, local.Failed, to)
		}
		return err
	}
	return c.tellRenamed(ctx, from, to, flags&local.Exchange)
}

func (c *Client) tellRenamed(ctx context.Context, from, to string, flags local.Flags) error {
	return c.call(context.WithoutCancel(ctx), local.Request{Op: local.OpRename, Flags: flags, Path: from, Rest: []byte(to)}, nil, nil)
}
