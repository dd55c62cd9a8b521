package service

import (
	"errors"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"dyad/internal/local"
)

var (
	errAbsent  = &local.Error{Errno: unix.ENOENT}
	errNotDir  = &local.Error{Errno: unix.ENOTDIR}
	errStopped = fail(unix.ESHUTDOWN, "the service was stopped: start it again with `dyad start`")
	errHungUp  = errors.New("the program hung up")
	// errMovedOn means that the catalog or the local file changed under a
	// step, so that the request must look again.
	errMovedOn = errors.New("the name has changed")
	// errChanging means that the owner is rewriting the file.
	errChanging = errors.New("the file is being changed")
)

// fail makes an error that a program prints after the path.
func fail(errno syscall.Errno, format string, args ...any) error {
	return &local.Error{Errno: errno, Text: fmt.Sprintf(format, args...)}
}

// diskFailure explains an error from the local file system.
func diskFailure(doing string, err error) error {
	errno, remedy := unix.EIO, "check the directory"
	errors.As(err, &errno)
	switch errno {
	case unix.ENOSPC, unix.EDQUOT:
		remedy = "free some room and try again"
	case unix.EACCES, unix.EPERM, unix.EROFS:
		remedy = "check its permissions, and those of its directory"
	}
	return fail(errno, "cannot %s: %v: %s", doing, err, remedy)
}

// describe turns an error into what a DONE frame carries.
func describe(path string, err error) *local.Error {
	var known *local.Error
	if !errors.As(err, &known) {
		known = &local.Error{Errno: unix.EIO, Text: err.Error()}
	}
	if known.Text == "" || path == "" {
		return known
	}
	return &local.Error{Errno: known.Errno, Text: path + ": " + known.Text}
}
