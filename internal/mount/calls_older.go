//go:build amd64 || ppc64le

package mount

import "golang.org/x/sys/unix"

// These are the system calls without "at", which newer architectures lack.
const openCall = unix.SYS_OPEN

var olderChangingCalls = []int{unix.SYS_CREAT, unix.SYS_MKDIR, unix.SYS_MKNOD, unix.SYS_SYMLINK, unix.SYS_LINK,
	unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_UNLINK, unix.SYS_RMDIR, unix.SYS_CHMOD}
