package settings

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestFollowLinks(t *testing.T) {
	dir := realTempDir(t)
	must(t, os.MkdirAll(dir+"/a/b", 0o700))
	must(t, os.WriteFile(dir+"/file", nil, 0o600))
	for link, target := range map[string]string{"link": "a/b", "absolute": dir + "/link", "dangling": "not/here", "a/b/up": "../.."} {
		must(t, os.Symlink(target, dir+"/"+link))
	}
	for _, c := range []struct{ path, followed, kept string }{
		{"/link", "/a/b", "/link"},
		{"/link/", "/a/b", "/a/b"},
		{"/link/.", "/a/b", "/a/b"},
		{"/link/..", "/a", "/a"},
		{"//absolute/up", "", "/a/b/up"},
		{"/dangling", "/not/here", "/dangling"},
		{"/dangling/f", "/not/here/f", "/not/here/f"},
		{"/file/f", "/file/f", "/file/f"},
	} {
		for keepLast, want := range map[bool]string{false: c.followed, true: c.kept} {
			if got, err := FollowLinks(dir+c.path, keepLast); err != nil || got != dir+want {
				t.Errorf("%q with keepLast %v gave %q, %v; want %q", c.path, keepLast, got, err, dir+want)
			}
		}
	}
}

func TestFollowLinksFailsWhereTheKernelDoes(t *testing.T) {
	dir := realTempDir(t)
	for i := range MaxLinks + 1 {
		must(t, os.Symlink(fmt.Sprint(i), fmt.Sprint(dir, "/", i+1)))
	}
	for path, want := range map[string]error{dir + "/40": nil, dir + "/41": syscall.ELOOP, "relative": syscall.EINVAL,
		dir + "/" + strings.Repeat("n", 256): syscall.ENAMETOOLONG} {
		if got, err := FollowLinks(path, false); !errors.Is(err, want) {
			t.Errorf("%q gave %q, %v; want %v", path, got, err, want)
		}
	}
}

func TestRealPath(t *testing.T) {
	dir := realTempDir(t)
	must(t, os.MkdirAll(dir+"/a/b", 0o700))
	must(t, os.Symlink("a/b", dir+"/link"))
	t.Chdir(dir)
	for path, want := range map[string]string{".": "", "a//b/": "/a/b", "link": "/a/b", "link/..": "/a",
		"link/new/deeper/": "/a/b/new/deeper", "link/../new": "/a/new", dir + "/./new": "/new"} {
		if got, err := RealPath(path); err != nil || got != dir+want {
			t.Errorf("%q gave %q, %v; want %q", path, got, err, dir+want)
		}
	}
}

func TestBelow(t *testing.T) {
	for path, want := range map[string]string{"/d": "", "/d/f": "f", "/d/a/b": "a/b"} {
		if name, ok := Below("/d", path); !ok || name != want {
			t.Errorf("%q gave %q, %v", path, name, ok)
		}
	}
	for _, pair := range [][2]string{{"/d", "/d2/f"}, {"/d", "/"}, {"", "/d"}} {
		if name, ok := Below(pair[0], pair[1]); ok {
			t.Errorf("%q gave the name %q", pair, name)
		}
	}
}
