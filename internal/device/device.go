// Package device writes to CUDA device memory through a few pinned buffers. The
// work is done in C, which the C and Python libraries share.
package device

// #cgo CFLAGS: -std=gnu11
// #cgo LDFLAGS: -ldl -pthread
// #include "device.h"
import "C"

import (
	"syscall"
	"unsafe"
)

// Range is an [io.WriterAt] of device memory. It is safe for concurrent use.
type Range struct {
	opened  C.struct_dyad_device_range
	address uintptr
	length  int64
}

// Open checks a range, which is not empty, and waits for the work that is queued on its stream.
func Open(address uintptr, length int64, stream uintptr) (*Range, error) {
	r := &Range{address: address, length: length}
	var fault C.struct_dyad_fault
	if C.dyad_device_open(&r.opened, C.uintptr_t(address), C.size_t(length), C.uintptr_t(stream), &fault) != 0 {
		return nil, errorOf(&fault)
	}
	return r, nil
}

// WriteAt starts a copy, which only [Range.Close] waits for.
func (r *Range) WriteAt(p []byte, offset int64) (int, error) {
	if offset < 0 || int64(len(p)) > r.length-offset {
		return 0, syscall.EINVAL
	}
	var fault C.struct_dyad_fault
	to, from := C.uintptr_t(r.address+uintptr(offset)), unsafe.Pointer(unsafe.SliceData(p))
	if C.dyad_pipeline_copy(r.opened.pipeline, to, from, C.size_t(len(p)), &fault) != 0 {
		return 0, errorOf(&fault)
	}
	return len(p), nil
}

// Close returns once all that was written is on the device.
func (r *Range) Close() error {
	defer C.dyad_device_close(&r.opened)
	var fault C.struct_dyad_fault
	if C.dyad_pipeline_flush(r.opened.pipeline, &fault) != 0 {
		return errorOf(&fault)
	}
	return nil
}

type faultError struct {
	errno syscall.Errno
	text  string
}

func errorOf(fault *C.struct_dyad_fault) error {
	return faultError{syscall.Errno(fault.error), C.GoString(&fault.text[0])}
}

func (e faultError) Error() string { return e.text }
func (e faultError) Unwrap() error { return e.errno }
