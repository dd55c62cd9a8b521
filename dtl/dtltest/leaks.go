package dtltest

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

// resident counts C's memory as well as Go's.
func resident(t *testing.T) int {
	runtime.GC() // a second collection empties sync.Pools
	debug.FreeOSMemory()
	statm, err := os.ReadFile("/proc/self/statm")
	var size, pages int
	if err == nil {
		_, err = fmt.Sscan(string(statm), &size, &pages)
	}
	if err != nil {
		t.Fatal(err)
	}
	return pages * os.Getpagesize()
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func (s *suite) flat(t *testing.T) {
	const callers = 4
	fetches := 10_000
	if testing.Short() {
		fetches = 1000
	}
	p := s.pair(t, longTimeout)
	run := func(fetches int) {
		var group errgroup.Group
		for range callers {
			group.Go(func() error {
				for i := range int64(fetches / callers) {
					o := order{Head: 40, Offset: i, Length: []int64{0, 4 * kib, 30 * kib, 100 * kib}[i%4]}
					if i%100 == 0 {
						o.Length = 3 * mib
					}
					if err := p.fetch(o); err != nil {
						return err
					}
				}
				return nil
			})
		}
		wantError(t, "many fetches", group.Wait(), nil)
		eventually(t, p.settled)
		eventually(t, func() error { return released(p.owner, p.consumer) })
	}
	run(fetches / 5)
	memory, files := resident(t), descriptors(t)
	run(fetches)
	// Pools may still be growing to their bounds.
	if grown := descriptors(t) - files; grown > 4*callers {
		t.Errorf("%d more descriptors after %d fetches", grown, fetches)
	}
	grown := resident(t) - memory
	t.Logf("memory grew by %d KiB in %d fetches", grown/kib, fetches)
	if grown > 16*mib && !raceDetector() {
		t.Error("memory is not flat")
	}
}

func processorTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (s *suite) idle(t *testing.T) {
	if s.config.Spin {
		return
	}
	p := s.pair(t, longTimeout)
	mustWork(t, p.consumer, p.owner.Addr())
	eventually(t, func() error {
		const period = 500 * time.Millisecond
		before := processorTime()
		time.Sleep(period)
		if used := processorTime() - before; used > 2*period/100 {
			return fmt.Errorf("two idle transports used %v of processor time in %v", used, period)
		}
		return nil
	})
}

func (s *suite) reopen(t *testing.T) {
	cycle := func(t *testing.T) {
		p := s.pair(t, longTimeout)
		mustWork(t, p.consumer, p.owner.Addr())
	}
	t.Run("First", cycle) // a library may keep what it opens once
	before := descriptors(t)
	for range 3 {
		t.Run("Again", cycle)
	}
	eventually(t, func() error {
		if after := descriptors(t); after > before {
			return fmt.Errorf("%d descriptors are open after Close, and %d were before Open", after, before)
		}
		return nil
	})
}
