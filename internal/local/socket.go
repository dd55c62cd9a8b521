package local

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// DialSocket connects to a service's socket, and sends nothing. It never
// blocks: EAGAIN means that the service is not accepting.
func DialSocket(socket string) (conn *net.UnixConn, err error) {
	err = WithShortPath(socket, func(path string) error {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
		return err
	})
	return conn, err
}

// SameUser returns the pid at the other end, if that process is this user's.
func SameUser(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	if controlErr := raw.Control(func(fd uintptr) {
		cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); controlErr != nil || err != nil {
		return 0, errors.Join(controlErr, err)
	}
	if int(cred.Uid) != os.Geteuid() {
		return 0, fmt.Errorf("the other end belongs to user %d", cred.Uid)
	}
	return int(cred.Pid), nil
}

// WithShortPath calls use with a spelling of a socket's path that fits sun_path.
func WithShortPath(path string, use func(string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
