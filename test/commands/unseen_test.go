package commands

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dyad/test/harness"
)

// mapDirty stands for a write that has set the file's times and has yet to
// move its bytes: changes to the mapping no longer show in stat.
func mapDirty(t *testing.T, path string) []byte {
	t.Helper()
	text := read(t, path)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	mapping, err := unix.Mmap(int(file.Fd()), 0, len(text), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	copy(mapping, text)
	must(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)))
	return mapping
}

func TestAFileThatAnUnseenWriterHasBegunIsNotServed(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	publish(t, a, "f", "old")
	mapping := mapDirty(t, a.Producer+"/f")
	refused(t, b.Dyad("cat", "data/f").With("DYAD_TIMEOUT=0.3s"), "being changed")

	must(t, unix.Munmap(mapping))
	equal(t, "a file that was left as it was", b.Dyad("cat", "data/f").OK(), "old")
}

func TestPublishingAgainSeesAChangeThatStatDoesNot(t *testing.T) {
	a, b := startPair(t, harness.Embedded)
	mapping := mapDirty(t, write(t, a.Producer+"/f", "old"))
	quiet(t, a.Dyad("publish", "data/f"))
	copy(mapping, "new")
	must(t, unix.Munmap(mapping))

	quiet(t, a.Dyad("publish", "data/f"))
	quiet(t, b.Dyad("fetch", "data/f"))
	equal(t, "the copy", read(t, b.Consumer+"/f"), "new")
}
