package proc

import (
	"time"

	"golang.org/x/sys/unix"
)

// Uptime is a clock that nobody sets, and that goes on during a suspend.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now)
	return time.Duration(now.Nano())
}
