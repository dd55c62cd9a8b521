package embedded

import (
	"errors"
	"os"
	"syscall"
)

// locks are the files whose locks a node has, until it closes them or dies.
type locks []*os.File

func (l locks) close() {
	for i := range l {
		l[len(l)-1-i].Close()
	}
}

// lock returns nil if another node has the locks.
func (g *Group) lock() (locks, error) {
	var held locks
	// Each kind has its own file, because NFS makes the two kinds conflict.
	for _, name := range []string{"holder.lock", "holder.fcntl"} {
		f, err := os.OpenFile(g.path(name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			held.close()
			return nil, err
		}
		if held = append(held, f); len(held) == 1 {
			err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		} else {
			err = syscall.FcntlFlock(f.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK})
		}
		// Any other failure is a file system without locks, which claims can do without.
		if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EACCES) {
			held.close()
			return nil, nil
		}
	}
	return held, nil
}
