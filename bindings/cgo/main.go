// Command cgo is the Go part of lib/libdyad.so, which pydyad loads. The rest
// of that library is plain C (bindings/c and ./native), because Go code hangs
// in a forked child and per-file calls must work there.
package main

// #include <stdlib.h>
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"syscall"
	"unsafe"

	"dyad/client"
	"dyad/internal/local"
)

// dyad_go_status sets *text to the group's status as JSON or, if it returns
// an errno value, to the reason. The caller frees it.
//
//export dyad_go_status
func dyad_go_status(settings *C.char, length C.int, text **C.char) C.int {
	report, err := status(local.SplitStrings(C.GoBytes(unsafe.Pointer(settings), length)))
	if err == nil {
		*text = C.CString(string(report))
		return 0
	}
	*text = C.CString(err.Error())
	errno := syscall.EIO
	if errors.Is(err, client.ErrNoService) {
		errno = syscall.ECONNREFUSED
	} else {
		errors.As(err, &errno)
	}
	return C.int(errno)
}

func status(environ []string) ([]byte, error) {
	ctx := context.Background()
	c, err := client.Dial(ctx, client.WithEnviron(environ))
	if err != nil {
		return nil, err
	}
	defer c.Close()
	report, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	return json.Marshal(report)
}

func main() {}
