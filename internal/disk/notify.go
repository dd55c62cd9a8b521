package disk

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Notifier tells of writes to open files. It misses those through a mapping or
// from another machine, and all if the user has no inotify instance left, so its
// callers also look for themselves now and then. The zero Notifier is ready.
type Notifier struct {
	mu      sync.Mutex
	events  *os.File
	fd      int
	waiting map[int]map[chan<- struct{}]struct{} // by watch
	reading sync.WaitGroup
}

// Arm has wake, which needs room for one value, receive at the next write to
// a file. Writers pay for that only once.
func (n *Notifier) Arm(fd int, wake chan<- struct{}) (disarm func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.events == nil && !n.start() {
		return func() {}
	}
	watch, err := unix.InotifyAddWatch(n.fd, PathOf(fd), unix.IN_MODIFY|unix.IN_ONESHOT)
	if err != nil {
		return func() {}
	} else if n.waiting[watch] == nil {
		n.waiting[watch] = map[chan<- struct{}]struct{}{}
	}
	n.waiting[watch][wake] = struct{}{}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if others, armed := n.waiting[watch]; armed {
			if delete(others, wake); len(others) == 0 {
				delete(n.waiting, watch)
				_, _ = unix.InotifyRmWatch(n.fd, uint32(watch))
			}
		}
	}
}

func (n *Notifier) start() bool {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err == nil {
		n.fd, n.events, n.waiting = fd, os.NewFile(uintptr(fd), "inotify"), map[int]map[chan<- struct{}]struct{}{}
		n.reading.Go(n.read)
	}
	return err == nil
}

func (n *Notifier) read() {
	// The events of a file have no name, and so are all of one size.
	var buffer [256 * unix.SizeofInotifyEvent]byte
	for {
		size, err := n.events.Read(buffer[:])
		if err != nil {
			return
		}
		n.mu.Lock()
		for at := 0; at < size; at += unix.SizeofInotifyEvent {
			watch := int(int32(binary.NativeEndian.Uint32(buffer[at:])))
			for wake := range n.waiting[watch] {
				select {
				case wake <- struct{}{}:
				default:
				}
			}
			delete(n.waiting, watch)
		}
		n.mu.Unlock()
	}
}

// Close releases a Notifier that is no longer used.
func (n *Notifier) Close() {
	if n.events != nil {
		n.events.Close()
		n.reading.Wait()
	}
}
