package disk

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return dir
}

// holds requires dir to have just these files, each given as NAME=CONTENT.
func holds(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		content, _ := os.ReadFile(dir + "/" + entry.Name())
		got = append(got, entry.Name()+"="+string(content))
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func TestNoCallFollowsALink(t *testing.T) {
	dir, outside := tempDir(t), tempDir(t)
	must(t, os.WriteFile(outside+"/f", []byte("private"), 0o600))
	must(t, os.Mkdir(outside+"/sub", 0o700))
	must(t, Symlink(outside, dir+"/dir"))
	must(t, Symlink(outside+"/f", dir+"/file"))
	second := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"open at the end":        second(Open(dir+"/file", unix.O_RDONLY)),
		"open on the way":        second(Open(dir+"/dir/f", unix.O_RDONLY)),
		"old kernel, at the end": second(openStepwise(dir+"/file", unix.O_RDONLY|unix.O_NOFOLLOW)),
		"old kernel, on the way": second(openStepwise(dir+"/dir/f", unix.O_RDONLY|unix.O_NOFOLLOW)),
		"MakeDir":                MakeDir(dir + "/dir/new/deeper"),
		"Remove":                 Remove(dir + "/dir/f"),
		"RemoveDir":              RemoveDir(dir + "/dir/sub"),
		"Rename":                 Rename(dir+"/dir/f", "g"),
		"Symlink":                Symlink("f", dir+"/dir/link"),
		"NewStage":               second(NewStage(dir+"/dir/f", "temp")),
	} {
		if !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENOTDIR) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	stage, err := NewStage(dir+"/f", "file")
	must(t, err)
	defer stage.Close()
	if err := stage.Reopen(); !errors.Is(err, unix.ELOOP) {
		t.Errorf("a link under the temporary name gave %v", err)
	}
	if target, err := Readlink(dir + "/dir"); target != outside || err != nil {
		t.Errorf("Readlink gave %q, %v", target, err)
	}
	must(t, Remove(dir+"/file"))
	holds(t, outside, "f=private", "sub=")
}

func TestBothWaysOfOpeningAgree(t *testing.T) {
	dir := tempDir(t)
	must(t, MakeDir(dir+"/a/b"))
	must(t, os.WriteFile(dir+"/a/b/f", nil, 0o600))
	for _, path := range []string{"/", dir + "/a", dir + "/a/b/f", dir + "/a/none/f", dir + "/a/b/f/g"} {
		want, wantErr := Stat(path)
		for _, open := range []func(string, int) (int, error){Open, openStepwise} {
			var got Stamp
			fd, err := open(path, unix.O_RDONLY|unix.O_NOFOLLOW)
			if err == nil {
				got, err = Fstat(fd)
				unix.Close(fd)
			}
			if got.Inode != want.Inode || !errors.Is(err, wantErr) {
				t.Errorf("%s gave %+v, %v; want %+v, %v", path, got, err, want, wantErr)
			}
		}
	}
}

func TestFIFODoesNotBlock(t *testing.T) {
	path := tempDir(t) + "/fifo"
	must(t, unix.Mkfifo(path, 0o600))
	fd, stamp, err := OpenToRead(path)
	must(t, err)
	defer unix.Close(fd)
	if !stamp.Exists() || stamp.IsRegular() {
		t.Errorf("got %+v", stamp)
	}
}

func filledStage(t *testing.T, path, content string) *Stage {
	t.Helper()
	stage, err := NewStage(path, "temp")
	must(t, err)
	t.Cleanup(stage.Close)
	if err = stage.Create(0o600); errors.Is(err, ErrNeedsName) {
		t.Skip(err)
	}
	must(t, errors.Join(err, WriteAt(stage.FD, []byte(content), 0)))
	return stage
}

func TestStageAppearsWholeOrNotAtAll(t *testing.T) {
	dir := tempDir(t)
	first := filledStage(t, dir+"/f", "one")
	described, err := first.Describe(0o751, -1_500_000_000)
	must(t, err)
	holds(t, dir)
	must(t, first.Place())
	if got, _ := Lstat(dir + "/f"); !got.SameBytes(described) || got.Mode != described.Mode || got.Permissions() != 0o751 || got.Mtime != -1_500_000_000 {
		t.Errorf("placed %+v, described %+v", got, described)
	}

	second := filledStage(t, dir+"/f", "two")
	if err := second.Place(); !errors.Is(err, unix.EEXIST) {
		t.Errorf("an anonymous file over another gave %v", err)
	}
	must(t, second.Name())
	must(t, second.Replace())
	second.Close()

	dropped := filledStage(t, dir+"/f", "three")
	must(t, dropped.Name())
	holds(t, dir, "f=two", "temp=three")
	dropped.Close()
	holds(t, dir, "f=two")
}

func TestReopenKeepsWhatArrived(t *testing.T) {
	dir := tempDir(t)
	must(t, os.WriteFile(dir+"/temp", []byte("ab"), 0o600))
	stage, err := NewStage(dir+"/f", "temp")
	must(t, err)
	defer stage.Close()
	must(t, stage.Reopen())
	if err := ReadAt(stage.FD, make([]byte, 3), 0); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("reading past the end gave %v", err)
	}
	must(t, WriteAt(stage.FD, []byte("c"), 2))
	must(t, stage.Place())
	holds(t, dir, "f=abc")
}

func TestEveryRewriteChangesTheStamp(t *testing.T) {
	path := tempDir(t) + "/f"
	var before Stamp
	for i := range 20 {
		must(t, os.WriteFile(path, []byte{byte(i)}, 0o600))
		after, err := Lstat(path)
		if err != nil || after.SameBytes(before) {
			t.Fatalf("write %d left %+v: %v", i, after, err)
		}
		after.Settle(path)
		before = after
	}
}

func TestWritersAreSeenUntilTheirMappingGoes(t *testing.T) {
	path := tempDir(t) + "/f"
	file, err := os.Create(path)
	must(t, errors.Join(err, file.Truncate(1)))
	if !HasWriter(path) {
		t.Skip("this file system has no leases")
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, errors.Join(err, file.Close()))
	mapped := HasWriter(path)
	must(t, unix.Munmap(mapping))
	if !mapped || HasWriter(path) {
		t.Errorf("a writer while mapped: %v; afterwards: %v", mapped, HasWriter(path))
	}
}

func TestMarks(t *testing.T) {
	dir := tempDir(t)
	mine, err := NewMark(dir)
	must(t, err)
	defer mine.Close()
	alone := !mine.Shared()
	other, err := NewMark(dir)
	must(t, err)
	both := mine.Shared() && other.Shared()
	other.Close()
	if !alone || !both || mine.Shared() || mine.Gone() {
		t.Errorf("alone: %v, both: %v, still shared: %v, gone: %v", alone, both, mine.Shared(), mine.Gone())
	}
	must(t, RemoveDir(dir))
	if !mine.Gone() {
		t.Error("the removal went unnoticed")
	}
}

func TestWholeSecondsSettleLate(t *testing.T) {
	path, now := tempDir(t), time.Now()
	second := func(offset time.Duration) Stamp {
		return Stamp{Mode: unix.S_IFREG, Ctime: now.Add(offset).Truncate(time.Second).UnixNano()}
	}
	if second(0).Settle(path) || second(time.Hour).Settle(path) || !second(-time.Hour).Settle(path) {
		t.Error("only a second that is past has settled")
	}
	if !second(0).ChangedSince(now) || second(-time.Hour).ChangedSince(now) {
		t.Error("a file of this second may be newer than any moment in it")
	}
}
