// Package mount shows a managed directory through FUSE. It is a front door like the
// preload: it asks the node's service before each call, makes the call on the
// directory's own disk, and reports it. The rules are the service's.
//
// It runs in a process of its own, so that descriptors, mappings and working
// directories outlast a restart of the service.
//
// The kernel keeps no name but the origin's directories, which cannot change. So each
// path is looked up anew, and each version of a file is an inode of its own, whose
// pages the kernel may keep for as long as it likes.
package mount

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

const (
	// Type is that of a mount in /proc/mounts.
	Type = "fuse.dyad"

	device = "/dev/fuse"
	// maxRequest is the most that one read or write carries.
	maxRequest = 1 << 20
	// maxBackground leaves room for other files while reads wait for a node that is down.
	maxBackground = 128

	instead = "run programs under `dyad run`, which needs no FUSE, with --in and --out for static and Go programs"
)

// Config holds what a Mount needs. Its paths are real.
type Config struct {
	Point string
	// Dir is the managed directory. Aliases are others by which programs may name the same files.
	Dir       string
	Aliases   []string
	StateDir  string
	Namespace string
	Log       zerolog.Logger
}

// Mount is a file system that the kernel has accepted.
type Mount struct {
	server *fuse.Server
	fs     *fileSystem
}

// Helper returns the program by which users mount and unmount.
func Helper() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is not installed")
}

// Available returns why this user cannot mount here, and what to use instead.
func Available() error {
	info, err := os.Stat(device)
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return fmt.Errorf("this machine has no FUSE (%s is missing): %s", device, instead)
	} else if unix.Access(device, unix.R_OK|unix.W_OK) != nil {
		return fmt.Errorf("this user may not use FUSE (%s is closed to it): %s", device, instead)
	} else if _, err := Helper(); err != nil && os.Geteuid() != 0 {
		return fmt.Errorf("%w, so only root can mount: ask for the package fuse3, or %s", err, instead)
	}
	return nil
}

// Refused explains a mount that the kernel or its helper has turned down.
func Refused(cause string) error {
	return fmt.Errorf("FUSE refused the mount (%s): choose a directory of your own on a local disk, or %s", strings.TrimSpace(cause), instead)
}

// New mounts. The kernel's requests wait until Serve.
func New(config Config) (*Mount, error) {
	// The kernel has applied each program's own.
	unix.Umask(0)
	fs := newFileSystem(config)
	server, err := fuse.NewServer(fs, config.Point, &fuse.MountOptions{
		Name: "dyad", FsName: "dyad", DirectMount: os.Geteuid() == 0,
		MaxWrite: maxRequest, MaxBackground: maxBackground,
		DisableXAttrs: true, DisableSplice: true, DisableReadDirPlus: true,
		// A truncating open must not fetch what it is about to drop.
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
		Logger: log.New(config.Log, "", 0),
	})
	if err != nil {
		return nil, err
	}
	var root unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, config.Point, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &root); err != nil {
		return nil, cmp.Or(Unmount(config.Point, true), err)
	}
	fs.major, fs.minor = root.Dev_major, root.Dev_minor
	return &Mount{server, fs}, nil
}

// Serve returns once the file system is unmounted, and nothing uses it.
func (m *Mount) Serve() {
	m.server.Serve()
	// The kernel drops the last releases, which may be those of mappings.
	for _, h := range m.fs.handles.all() {
		m.fs.release(h)
	}
}

// Tidy closes the connections of programs that have made no call for a while.
func (m *Mount) Tidy() { m.fs.programs.sweep(idleTime) }

// Unmount fails with EBUSY while a program uses the mount, unless it is told to detach it.
func Unmount(point string, detach bool) error {
	flags, args := unix.UMOUNT_NOFOLLOW, []string{"-u"}
	if detach {
		flags, args = flags|unix.MNT_DETACH, append(args, "-z")
	}
	if os.Geteuid() == 0 {
		return unix.Unmount(point, flags)
	}
	helper, err := Helper()
	if err != nil {
		return err
	}
	cmd := exec.Command(helper, append(args, "--", point)...)
	cmd.Env = []string{"LC_ALL=C"}
	said, err := cmd.CombinedOutput()
	if err != nil && strings.Contains(string(said), "busy") {
		return unix.EBUSY
	} else if err != nil {
		return errors.New(cmp.Or(strings.TrimSpace(string(said)), err.Error()))
	}
	return nil
}
