package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/retry"
)

func TestRefreshEndsWhileHandedOverFilesKeepComing(t *testing.T) {
	dir := tempDir(t)
	s, stop := openIn(t, dir)
	defer stop()
	sp := use(t, s, "test", dir).Space

	// The catalog never hears of these files.
	handOver := func(version uint64) {
		sp.NoteEarly(mirror.Entry{Item: mirror.Item{Kind: mirror.File, Version: version}, Name: fmt.Sprint("f", version), Owner: "other"})
	}
	handOver(1)
	stream, endStream := context.WithCancel(t.Context())
	var owner sync.WaitGroup
	owner.Go(func() {
		for version := uint64(2); retry.Sleep(stream, time.Millisecond) == nil; version++ {
			handOver(version)
		}
	})
	defer owner.Wait()
	defer endStream()

	timed, end := request.New(t.Context(), 1, 10*time.Millisecond)
	defer end()
	if err := sp.Refresh(timed); !errors.Is(err, unix.ETIMEDOUT) {
		t.Errorf("with a timeout: %v", err)
	}
	// Files that come during the call do not prolong it.
	patient, end := request.New(t.Context(), 2, time.Minute)
	defer end()
	must(t, sp.Refresh(patient))
}
