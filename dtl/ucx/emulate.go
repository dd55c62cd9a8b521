//go:build ucx

package ucx

/*
#include <stdio.h>
#include "worker.h"

static char *describe_endpoint(ucp_ep_h ep) {
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);
	if (!stream) return NULL;
	ucp_ep_print_info(ep, stream);
	fclose(stream);
	return text;
}
*/
import "C"

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"unsafe"
)

// TCP has no RMA, and UCX imitates it with active messages. Its imitation
// aborts the target's process if the other side fails at the wrong moment, so
// over TCP we send the fragments ourselves: each is a call that names a buffer
// by the random number that starts its key.

// fragmentSize lets a fragment and its frame fit in one TCP segment of UCX's.
const fragmentSize = 208 << 10

// describeEndpoint returns UCX's description, which before 1.14 is the only
// way to learn an endpoint's lanes.
func describeEndpoint(ep C.ucp_ep_h) string {
	text := C.describe_endpoint(ep)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(text)
}

func onlyTCP(description string) (only bool) {
	for line := range strings.Lines(description) {
		if strings.Contains(line, " lane[") {
			if only = strings.Contains(line, ":tcp/"); !only {
				break
			}
		}
	}
	return only
}

func (f *fabric) emulate(ctx context.Context, peer destination, way C.int, key []byte, local []byte) error {
	for at := 0; at < len(local); at += fragmentSize {
		part := local[at:min(at+fragmentSize, len(local))]
		m := frame{kind: kindRead, buffer: binary.LittleEndian.Uint64(key), at: uint32(at), n: uint32(len(part))}
		want := len(part)
		if way == put {
			m.kind, m.message, want = kindWrite, part, 0
		}
		err := f.call(ctx, peer, m, func(answer []byte) error {
			if len(answer) != want {
				return errors.New("the peer sent a fragment of the wrong size")
			}
			copy(part, answer)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// serveFragment reports whether a peer's read or write is within a buffer in
// use, and if so answers it. The lock is held.
func (f *fabric) serveFragment(in *inbound) bool {
	b := f.buffers[in.buffer]
	if b == nil || f.stopping.Err() != nil || in.n > fragmentSize || int64(in.at)+int64(in.n) > int64(len(b.HostMemory)) {
		return false
	}
	part := b.HostMemory[in.at:][:in.n]
	if in.kind == kindWrite {
		copy(part, in.message)
		part = nil
	}
	f.running.Go(func() { in.Answer(f.stopping, part) })
	return true
}
