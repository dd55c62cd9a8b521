//go:build ucx

package ucx

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"dyad/dtl"
)

func TestAKeyWhoseMemoryHasGoneIsAnError(t *testing.T) {
	consumer, owner := mustOpen(t, dtl.Config{FastOnly: true}), mustOpen(t, dtl.Config{FastOnly: true})
	into, err := fabricOf(consumer).Register(4096)
	if err != nil {
		t.Fatal(err)
	}
	from, err := fabricOf(owner).Register(4096)
	if err != nil {
		t.Fatal(err)
	}
	gone, err := unix.SysvShmGet(unix.IPC_PRIVATE, 4096, unix.IPC_CREAT|0o600)
	if err == nil {
		_, err = unix.SysvShmCtl(gone, unix.IPC_RMID, nil)
	}
	stale := slices.Clone(from.Key())
	id := segmentOf(stale[keyHeader:])
	if err != nil || id == nil {
		t.Fatalf("the key %x names no segment, or %v", stale, err)
	}
	binary.NativeEndian.PutUint32(id, uint32(gone))
	if err := fabricOf(consumer).Get(t.Context(), owner.Addr(), from.Key(), into, 4096); err != nil {
		t.Errorf("a sound key gave %v", err)
	}
	if fabricOf(consumer).Get(t.Context(), owner.Addr(), stale, into, 4096) == nil {
		t.Error("memory that has gone was read")
	}
}

func FuzzSegmentOf(f *testing.F) {
	f.Add(append(make([]byte, packedKeyStart), "\x00\x0cshmiaddress!"...))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if id := segmentOf(packed); id != nil && (len(id) != 4 || len(packed) <= packedKeyStart+segmentPart) {
			t.Errorf("%x names segment %x", packed, id)
		}
	})
}
