// Package device tests reads into device memory: the pipeline on every machine,
// with host memory as its target, and the rest where there is a GPU.
package device

// #cgo LDFLAGS: -ldl
// #include "../../internal/device/programs/gpu.h"
import "C"

import (
	"runtime"
	"testing"
	"unsafe"
)

func must(t testing.TB, failure *C.char) {
	t.Helper()
	if failure != nil {
		t.Fatal(C.GoString(failure))
	}
}

// allocate returns memory on the first GPU, which only this goroutine can read back.
// It is here because a test file cannot use cgo.
func allocate(t testing.TB, size int) (address uintptr, contents func() []byte) {
	runtime.LockOSThread() // CUDA keeps the current context for each thread
	var count C.int
	var memory C.cu_address
	must(t, C.gpu_start(&count))
	must(t, C.gpu_allocate(0, C.size_t(size), &memory))
	return uintptr(memory), func() []byte {
		data := make([]byte, size)
		must(t, C.gpu_read(unsafe.Pointer(&data[0]), memory, C.size_t(size)))
		return data
	}
}
