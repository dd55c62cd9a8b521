package rma

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Wakeup lets a goroutine sleep on a library's event descriptor in Go's own
// poller. No thread is set aside for it, so the goroutine that an event is
// meant for runs on the thread that woke.
type Wakeup struct {
	file *os.File
	conn syscall.RawConn
}

// NewWakeup watches a duplicate of fd.
func NewWakeup(fd int) (*Wakeup, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = unix.SetNonblock(own, true)
	w := &Wakeup{file: os.NewFile(uintptr(own), "events")}
	if err == nil {
		w.conn, err = w.file.SyscallConn()
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Run calls drain at once and after each new event, until Close.
func (w *Wakeup) Run(drain func()) {
	_ = w.conn.Read(func(uintptr) bool { drain(); return false })
}

// Close returns once drain no longer runs.
func (w *Wakeup) Close() { w.file.Close() }
