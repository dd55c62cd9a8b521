//go:build ucx

package ucx

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"dyad/internal/retry"
)

// maxLeaked bounds the sockets that a worker may lose before it is replaced.
const maxLeaked = 64

// refusals limits the harm of a fault in UCX 1.13: when a blocking connect over
// TCP fails, uct_tcp_ep_create keeps the socket until the worker is destroyed.
// So an address that has refused a connection is left alone for a growing time.
type refusals struct {
	leaked atomic.Int64
	// byAddr has at most one entry for each leaked socket. fabric.mu guards it.
	byAddr map[string]*refusal
}

type refusal struct {
	err    error
	pauses retry.Backoff
	until  time.Time
}

// recent returns the last refusal from addr, if it is too soon to try again.
func (r *refusals) recent(addr string) error {
	if last := r.byAddr[addr]; last != nil && time.Now().Before(last.until) {
		return last.err
	}
	return nil
}

// note records a failure to make an endpoint, and returns it. Only UCX's
// complaint in err tells a failed connect from other causes.
func (r *refusals) note(addr string, err error) error {
	if !strings.Contains(err.Error(), "connect(fd=") {
		return err
	}
	r.leaked.Add(1)
	if !strings.HasSuffix(err.Error(), "Connection refused") {
		return err
	}
	last := r.byAddr[addr]
	if last == nil {
		last = &refusal{err: fmt.Errorf("UCX could not reach the peer: %w", syscall.ECONNREFUSED), pauses: retry.New(4*time.Second, time.Minute)}
		if r.byAddr == nil {
			r.byAddr = map[string]*refusal{}
		}
		r.byAddr[addr] = last
	}
	last.until = time.Now().Add(last.pauses.Next())
	return last.err
}
