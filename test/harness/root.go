package harness

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// NeedRoot skips the test unless it may mount and make namespaces.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Getuid() != 0 || Command(t, "unshare", "--net", "--mount", "--pid", "--fork", "true").Run().Status != 0 {
		t.Skip("this needs root, and the right to make namespaces")
	}
}

// Nobody is the user and the group of AsNobody.
const Nobody = 65534

// AsNobody gives the command line that runs args as an unprivileged user.
func AsNobody(t testing.TB, args ...string) []string {
	t.Helper()
	NeedRoot(t)
	return append([]string{NeedProgram(t, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"}, args...)
}

// PublicTree returns a copy of the tree's programs and libraries that every
// user can run. The tree itself may lie in a private directory.
func PublicTree(t testing.TB) string {
	t.Helper()
	tree := shortTempDir(t, "")
	Command(t, "cp", "-R", Path(t, "bin"), Path(t, "lib"), Path(t, "libexec"), tree).OK()
	Command(t, "chmod", "-R", "a+rX", tree).OK()
	return tree
}

// MountSmall covers a directory with an empty tmpfs of a size such as "16m",
// until the test ends.
func MountSmall(t testing.TB, dir, size string) {
	t.Helper()
	NeedRoot(t)
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=700,size="+size))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

// MountExt4 is MountSmall for an ext4 of 16 MiB, with options for mkfs.
func MountExt4(t testing.TB, dir string, options ...string) {
	t.Helper()
	NeedLoopDevice(t)
	image := filepath.Join(t.TempDir(), "image")
	Command(t, slices.Concat([]string{NeedProgram(t, "/sbin/mkfs.ext4"), "-q"}, options, []string{image, "16M"})...).OK()
	Command(t, "mount", "-o", "loop", image, dir).OK()
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	must(t, os.Chmod(dir, 0o700))
}

// NeedLoopDevice skips the test unless it may mount the image of a file system.
func NeedLoopDevice(t testing.TB) {
	t.Helper()
	NeedRoot(t)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		t.Skipf("this needs a loop device: %v", err)
	}
}
