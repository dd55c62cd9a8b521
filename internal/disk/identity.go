package disk

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// BootID names this run of the machine.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Identity changes when a directory is made anew, or the machine starts again.
func Identity(dir string) string {
	var st unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &st)
	return fmt.Sprint(BootID(), " ", st.Ino, st.Btime.Sec, st.Btime.Nsec)
}
