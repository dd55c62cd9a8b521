package proc

import (
	"bytes"
	"os"
	"strconv"
)

// Umask returns a process's mask for the modes of new files, or the usual one if
// the process cannot be seen.
func Umask(pid int) uint32 {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := bytes.Cut(status, []byte("\nUmask:\t"))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	mask, err := strconv.ParseUint(string(digits), 8, 32)
	if err != nil {
		return 0o022
	}
	return uint32(mask)
}
