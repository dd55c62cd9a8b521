package service

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// checkView refuses a program, as in a container, for which a managed path
// leads to other storage than it does for the service.
func (p *program) checkView() error {
	if p.Producer == "" && p.Consumer == "" {
		return nil
	}
	process := "/proc/" + strconv.Itoa(p.pid)
	mounts, err := os.Readlink(process + "/ns/mnt")
	if p.viewUnknown = err != nil; p.viewUnknown {
		return nil
	}
	if own, _ := os.Readlink("/proc/self/ns/mnt"); mounts == own && sameDirectory(process+"/root", "/") {
		return nil
	}
	for _, dir := range []string{p.Producer, p.Consumer} {
		// The second look is for a directory that was made during the first.
		if dir != "" && !sameDirectory(process+"/root", dir) && !sameDirectory(process+"/root", dir) {
			return p.svc.otherStorage(dir)
		}
	}
	return nil
}

// sameDirectory compares dir below root with dir itself. If neither exists, it
// compares the directories in which they would be made.
func sameDirectory(root, dir string) bool {
	theirs, theirErr := os.Stat(root + dir)
	ours, ourErr := os.Stat(dir)
	if errors.Is(theirErr, fs.ErrNotExist) && errors.Is(ourErr, fs.ErrNotExist) {
		return sameDirectory(root, path.Dir(dir))
	}
	return theirErr != nil && ourErr != nil || os.SameFile(theirs, ours)
}

func (s *Service) otherStorage(dir string) error {
	return fail(unix.EINVAL, "the service of node %s sees other storage at %s than this program does: "+
		"bind that directory into the container at the same path, or start the service inside", s.Node, dir)
}
