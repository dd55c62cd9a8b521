//go:build margo

package margo

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// clearLeftovers removes what a killed process with our ID left of its na+sm
// endpoints, which would keep ours from opening.
func clearLeftovers() {
	dirs, _ := filepath.Glob(fmt.Sprintf("/tmp/na_sm-%d-*", os.Getpid())) // Mercury ignores TMPDIR
	for _, dir := range dirs {
		if abandoned(dir) {
			_ = os.Remove(filepath.Join("/dev/shm", filepath.Base(dir)))
			_ = os.RemoveAll(dir)
		}
	}
}

func abandoned(dir string) bool {
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Getuid() {
		return false
	}
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(probe)
	return errors.Is(unix.Connect(probe, &unix.SockaddrUnix{Name: filepath.Join(dir, "sock")}), unix.ECONNREFUSED)
}
