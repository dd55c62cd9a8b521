package rdma

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// What a library locks for one device, with DYAD's 32 MiB of buffers and room
// to grow. Over Soft-RoCE, UCX 1.13 took 40 MiB beside those, and Margo 9.
const (
	UCXLocks   = 96 << 20
	MargoLocks = 64 << 20
)

// ErrLockLimit means that `ulimit -l` is too low for RDMA.
var ErrLockLimit = errors.New("too little locked memory")

var reserved struct {
	sync.Mutex
	bytes int
}

// Reserve fails unless this process may lock size bytes more than it has
// reserved. It is asked beforehand because UCX, once short, retries for ever.
func Reserve(size int) (release func(), err error) {
	reserved.Lock()
	defer reserved.Unlock()
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return nil, err
	}
	// Slurm hands a job the soft limit of the shell that submitted it.
	limit.Cur = limit.Max
	_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)
	if total := reserved.bytes + size; uint64(total) > limit.Max && !exempt(total) {
		return nil, fmt.Errorf("%w: RDMA needs %d KiB and `ulimit -Hl` is %d: have it raised to unlimited",
			ErrLockLimit, total>>10, limit.Max>>10)
	}
	reserved.bytes += size
	return sync.OnceFunc(func() {
		reserved.Lock()
		defer reserved.Unlock()
		reserved.bytes -= size
	}), nil
}

// exempt asks the kernel, since root in a container may lack the privilege.
// No page is touched.
func exempt(size int) bool {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_LOCKED)
	return err == nil && unix.Munmap(memory) == nil
}
