package client

// This file has the calls that change names. The service makes the change, or
// declines: the client then makes its own call, and reports it.

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"dyad/internal/local"
)

// toChange returns the absolute path of a name that is to be changed.
func (c *Client) toChange(name string) (string, error) {
	home := cmp.Or(c.producer, c.consumer)
	switch {
	case name == "":
		return "", syscall.ENOENT
	case path.IsAbs(name):
		return name, nil
	case home == "":
		return "", ErrUnmanaged
	}
	return home + "/" + name, nil
}

// lastName is toChange for a call that acts on the last component itself.
func (c *Client) lastName(name string) (file string, flags local.Flags, err error) {
	if base := path.Base(name); name != "" && (base == "." || base == ".." || base == "/") {
		return "", 0, syscall.EINVAL
	} else if strings.HasSuffix(name, "/") {
		flags = local.Directory
	}
	file, err = c.toChange(strings.TrimRight(name, "/"))
	return file, flags, err
}

// ask makes a request that never waits for a name.
func (c *Client) ask(ctx context.Context, file string, follow bool, req local.Request) (resolved string, outcome local.Outcome, err error) {
	req.Flags |= local.NoWait
	resolved, err = c.callAt(ctx, file, request{Request: req, keepLink: !follow, onDone: func(done local.Reply) error {
		outcome = done.Outcome
		return nil
	}})
	return resolved, outcome, err
}

// change asks for a change of a name, and reports whether that is left to the client.
func (c *Client) change(ctx context.Context, name string, req local.Request) (resolved string, declined bool, err error) {
	file, flags, err := c.lastName(name)
	if err != nil {
		return "", false, err
	}
	// The service knows a repeated request by its token.
	req.Flags, req.Version = req.Flags|flags, rand.Uint64()
	resolved, outcome, err := c.ask(ctx, file, false, req)
	return resolved, err == nil && outcome&local.Declined != 0, err
}

// tell reports what the client has done, even if its caller has given up meanwhile.
func (c *Client) tell(ctx context.Context, op local.Op, flags local.Flags, resolved string) error {
	return c.call(context.WithoutCancel(ctx), local.Request{Op: op, Flags: flags, Path: resolved}, nil, nil)
}

// Mkdir makes a directory and publishes it.
func (c *Client) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	resolved, declined, err := c.change(ctx, name, local.Request{Op: local.OpMakeDir, A: int64(unixMode(perm))})
	if declined {
		if err = syscall.Mkdir(resolved, unixMode(perm)); err == nil {
			err = c.tell(ctx, local.OpChanged, 0, resolved)
		}
	}
	return failed("mkdir", name, err)
}

// MkdirAll is [Client.Mkdir] for a directory and those above it that are missing.
func (c *Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	file, err := c.toChange(name)
	if err != nil {
		return failed("mkdir", name, err)
	}
	err = c.Mkdir(ctx, name, perm)
	if parent, _ := path.Split(strings.TrimRight(file, "/")); errors.Is(err, syscall.ENOENT) {
		if err = c.MkdirAll(ctx, parent, perm); err == nil {
			err = c.Mkdir(ctx, name, perm)
		}
	}
	if errors.Is(err, syscall.EEXIST) || errors.Is(err, syscall.EINVAL) {
		return failed("mkdir", name, c.checkDirectory(ctx, file))
	}
	return err
}

// Remove removes a file, a link or an empty directory. What is another node's
// goes for the group only under --posix; otherwise only this node's copy does.
func (c *Client) Remove(ctx context.Context, name string) error {
	err := c.unlink(ctx, name, 0, syscall.Unlink)
	if errors.Is(err, syscall.EISDIR) {
		err = c.unlink(ctx, name, local.Tree, syscall.Rmdir)
	}
	return failed("remove", name, err)
}

func (c *Client) unlink(ctx context.Context, name string, flags local.Flags, remove func(string) error) error {
	resolved, declined, err := c.change(ctx, name, local.Request{Op: local.OpUnlink, Flags: flags})
	if !declined {
		return err
	}
	if err := remove(resolved); flags == 0 && errors.Is(err, syscall.ENOENT) {
		flags = local.Failed
	} else if err != nil {
		return err
	}
	return c.tell(ctx, local.OpRemove, flags, resolved)
}

// RemoveAll is [Client.Remove] for a name and all below it. An absent name is no error.
func (c *Client) RemoveAll(ctx context.Context, name string) error {
	err := c.unlink(ctx, name, 0, syscall.Unlink)
	if errors.Is(err, syscall.EISDIR) {
		err = c.removeTree(ctx, name)
	}
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return failed("remove", name, err)
}

func (c *Client) removeTree(ctx context.Context, name string) error {
	dir, err := c.toChange(name)
	if err != nil {
		return err
	}
	entries, err := c.List(ctx, dir)
	for _, entry := range entries {
		err = cmp.Or(err, c.RemoveAll(ctx, name+"/"+entry.Name()))
	}
	if err != nil {
		return err
	}
	return c.unlink(ctx, name, local.Tree, syscall.Rmdir)
}

// Symlink makes name a symbolic link to target, and publishes it.
func (c *Client) Symlink(ctx context.Context, target, name string) error {
	return linkFailed("symlink", target, name, c.makeLink(ctx, name, func(resolved string) error { return syscall.Symlink(target, resolved) }))
}

// makeLink reserves a name, has link make it, and reports it.
func (c *Client) makeLink(ctx context.Context, name string, link func(resolved string) error) error {
	file, _, err := c.lastName(name)
	if err != nil {
		return err
	}
	resolved, outcome, err := c.ask(ctx, file, false, local.Request{Op: local.OpReserve})
	if err != nil {
		return err
	}
	if err = link(resolved); err == nil {
		return c.tell(ctx, local.OpChanged, 0, resolved)
	} else if outcome&local.Track != 0 {
		_ = c.tell(ctx, local.OpRelease, local.Failed, resolved)
	}
	return err
}

// Chmod sets a file's mode. No bytes move for another node's file.
func (c *Client) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return failed("chmod", name, c.setAttributes(ctx, name, int64(unixMode(mode)), 0, func(resolved string) error { return os.Chmod(resolved, mode) }))
}

// Chtimes is [os.Chtimes]. Only the modification time reaches other nodes, and
// no bytes move for another node's file.
func (c *Client) Chtimes(ctx context.Context, name string, atime, mtime time.Time) error {
	sets := int64(local.SetsTime)
	if mtime.IsZero() {
		sets = local.SetsNothing
	}
	return failed("chtimes", name, c.setAttributes(ctx, name, sets, mtime.UnixNano(), func(resolved string) error { return os.Chtimes(resolved, atime, mtime) }))
}

func (c *Client) setAttributes(ctx context.Context, name string, mode, mtime int64, set func(resolved string) error) error {
	file, err := c.toChange(name)
	if err != nil {
		return err
	}
	_, outcome, err := c.ask(ctx, file, true, local.Request{Op: local.OpSetAttributes, A: mode, B: mtime})
	if err != nil || outcome&local.Declined == 0 {
		return err
	}
	return c.changeHere(ctx, file, true, set)
}

// changeHere brings a file to this node, has set change it, and reports that.
func (c *Client) changeHere(ctx context.Context, file string, follow bool, set func(resolved string) error) error {
	resolved, _, err := c.ask(ctx, file, follow, local.Request{Op: local.OpOpen, Flags: local.Read})
	if err != nil {
		return err
	} else if err := set(resolved); err != nil {
		return err
	}
	return c.tell(ctx, local.OpChanged, 0, resolved)
}

func unixMode(mode fs.FileMode) uint32 {
	bits := uint32(mode.Perm())
	for flag, bit := range map[fs.FileMode]uint32{fs.ModeSetuid: syscall.S_ISUID, fs.ModeSetgid: syscall.S_ISGID, fs.ModeSticky: syscall.S_ISVTX} {
		if mode&flag != 0 {
			bits |= bit
		}
	}
	return bits
}

func linkFailed(op, from, to string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: from, New: to, Err: err}
}
