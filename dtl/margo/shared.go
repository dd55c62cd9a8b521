//go:build margo

package margo

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Where Mercury keeps an endpoint of na+sm, whatever TMPDIR says.
const socketPrefix, memoryPrefix = "/tmp/na_sm-", "/dev/shm/na_sm-"

func removeEndpoint(name string) {
	_ = os.Remove(memoryPrefix + name)
	_ = os.RemoveAll(socketPrefix + name)
}

// clearLeftovers removes what a killed process with our ID left of its na+sm
// endpoints, which would keep ours from opening.
func clearLeftovers() {
	dirs, _ := filepath.Glob(fmt.Sprintf("%s%d-*", socketPrefix, os.Getpid()))
	for _, dir := range dirs {
		if abandoned(dir) {
			removeEndpoint(strings.TrimPrefix(dir, socketPrefix))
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
