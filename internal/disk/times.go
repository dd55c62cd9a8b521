package disk

// A file's times have a grain: a tick of the kernel's clock before Linux 6.13,
// and a whole second on Lustre and older file systems. A change of the same size
// within one grain leaves the Stamp as it was. A Stamp has settled once that
// can no longer happen.

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// longestTick is two ticks of the slowest kernel clock, and also covers exFAT.
	longestTick = 20 * time.Millisecond
	// coarseGrain covers whole seconds, and the even ones of FAT.
	coarseGrain = 2 * time.Second
)

var kernelHasFineTimes = sync.OnceValue(func() bool {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 6 || major == 6 && minor >= 13
})

// hasFineTimes reports whether a change that follows a stat gets a time of its own.
func (fs fileSystem) hasFineTimes() bool { return fs.isCommonLocal() && kernelHasFineTimes() }

// changeTime is the time that the next change must differ from. The Stamp in a
// copy's record has no Ctime.
func (s Stamp) changeTime() int64 { return cmp.Or(s.Ctime, s.Mtime) }

// Coarse reports whether the file's times come in whole seconds.
func (s Stamp) Coarse() bool { return s.Exists() && s.changeTime()%int64(time.Second) == 0 }

// settled takes the file system that the file is on, which is needed only for
// a file that has just changed.
func (s Stamp) settled(now time.Time, fs func() fileSystem) bool {
	age := time.Duration(now.UnixNano() - s.changeTime())
	switch {
	case s.Coarse():
		return age > coarseGrain+longestTick
	case age.Abs() > longestTick:
		return true
	case s.changeTime()%int64(10*time.Millisecond) == 0:
		return false
	}
	var tick unix.Timespec
	return fs().hasFineTimes() || unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &tick) == nil && tick.Nano() > s.changeTime()
}

// Settled reports whether any change to the file at path would show in its Stamp.
func (s Stamp) Settled(path string) bool {
	return s.settled(time.Now(), func() fileSystem {
		var fs unix.Statfs_t
		_ = unix.Statfs(path, &fs)
		return fileSystem(fs.Type)
	})
}

// Settle is Settled, but waits if that takes no more than a few ticks.
func (s Stamp) Settle(path string) bool {
	for waited := time.Duration(0); !s.Settled(path); waited += time.Millisecond {
		if s.Coarse() || waited > 2*longestTick {
			return false
		}
		time.Sleep(time.Millisecond)
	}
	return true
}

// ChangedSince reports whether the file may have changed after a moment. It
// errs toward yes if the times are coarse, or the clock has been set back.
func (s Stamp) ChangedSince(moment time.Time) bool {
	grain := time.Duration(0)
	if s.Coarse() {
		grain = coarseGrain
	}
	earliest := min(moment.UnixNano(), time.Now().UnixNano()-int64(time.Since(moment)))
	return s.Ctime+int64(grain) > earliest
}
