package socket

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Poller wakes the goroutines of connections that have gone quiet. It has an
// epoll set of its own, in which a connection is armed only while it waits.
type Poller struct {
	fd   int
	file *os.File
	done chan struct{}

	mu    sync.Mutex
	conns map[int32]*Conn
}

// NewPoller starts a Poller.
func NewPoller() (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(fd, true)
	p := &Poller{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), done: make(chan struct{}), conns: map[int32]*Conn{}}
	go p.run()
	return p, nil
}

func (p *Poller) run() {
	defer close(p.done)
	raw, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	events := make([]unix.EpollEvent, 128)
	_ = raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.EpollWait(int(fd), events, 0)
			p.mu.Lock()
			for _, event := range events[:max(n, 0)] {
				if c := p.conns[event.Fd]; c != nil {
					select {
					case c.ready <- struct{}{}:
					default:
					}
				}
			}
			p.mu.Unlock()
			if err == nil && n < len(events) {
				return false
			}
		}
	})
}

// Close stops the Poller, once no connection waits any more.
func (p *Poller) Close() {
	p.file.Close()
	<-p.done
}

func (p *Poller) arm(c *Conn, events uint32) error {
	op := unix.EPOLL_CTL_MOD
	if !c.polled {
		op, c.polled = unix.EPOLL_CTL_ADD, true
		p.mu.Lock()
		p.conns[int32(c.fd)] = c
		p.mu.Unlock()
	}
	return unix.EpollCtl(p.fd, op, c.fd, &unix.EpollEvent{Events: events | unix.EPOLLONESHOT, Fd: int32(c.fd)})
}

func (p *Poller) forget(c *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, int32(c.fd))
}
