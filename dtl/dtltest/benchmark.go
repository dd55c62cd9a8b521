package dtltest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"dyad/dtl"
)

// Benchmark times fetches from another process. The cases named "discard"
// drop the bytes; those named "file" write a new file each time. Files lie in
// the temporary directory, so TMPDIR=/dev/shm leaves the disk out.
func Benchmark(b *testing.B, backend dtl.Backend, config dtl.Config) {
	if InPeer() {
		servePeer(backend, config)
	}
	dir := b.TempDir()
	s := newSuite(b, backend, config, dir)
	owner := s.spawn(b, role{Timeout: longTimeout})
	consumer := s.open(b, nil, longTimeout)
	mustWork(b, consumer, owner.addr)
	get := func(b *testing.B, size int64, dst io.Writer) {
		if err := consumer.Fetch(b.Context(), owner.addr, order{Head: 64, Length: size}.encode(), dst); err != nil {
			b.Fatal(err)
		}
	}
	for _, size := range []int64{4 * kib, 64 * kib, mib, 28 * mib} {
		b.Run(fmt.Sprintf("discard/%dKiB", size/kib), func(b *testing.B) {
			b.SetBytes(size)
			b.ReportAllocs()
			for b.Loop() {
				get(b, size, io.Discard)
			}
		})
	}
	for _, size := range []int64{mib, 28 * mib, 1024 * mib} {
		b.Run(fmt.Sprintf("file/%dMiB", size/mib), func(b *testing.B) {
			extend(b, s.path, size)
			b.SetBytes(size)
			for b.Loop() {
				file, err := os.Create(filepath.Join(dir, "copy"))
				if err != nil {
					b.Fatal(err)
				}
				get(b, size, file)
				file.Close()
				b.StopTimer()
				os.Remove(file.Name())
				b.StartTimer()
			}
		})
	}
}

// extend makes a file at least size bytes long, without holes.
func extend(b *testing.B, path string, size int64) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	end, err := file.Seek(0, io.SeekEnd)
	for ; err == nil && end < size; end += int64(len(content())) {
		_, err = file.Write(content())
	}
	if err != nil {
		b.Fatal(err)
	}
}
