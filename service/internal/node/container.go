package node

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
)

// checkStorage refuses a program, as in a container, for which a managed path
// leads to other storage than it does for the service.
func (p *program) checkStorage() error {
	process := "/proc/" + strconv.Itoa(cmp.Or(p.door, p.pid))
	mounts, err := os.Readlink(process + "/ns/mnt")
	if err != nil {
		p.storageUnchecked = true
		return nil
	}
	if own, _ := os.Readlink("/proc/self/ns/mnt"); mounts == own && sameDirectory(process+"/root", "/") {
		return nil
	}
	for _, dir := range []string{p.Producer, p.Consumer} {
		// The second look is for a directory that was made during the first.
		if dir != "" && !sameDirectory(process+"/root", dir) && !sameDirectory(process+"/root", dir) {
			return p.otherStorage(dir)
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

func (p *program) otherStorage(dir string) error {
	return failure.New(unix.EINVAL, "the service of node %s sees other storage at %s than this program does: "+
		"bind that directory into the container at the same path, or start the service inside", p.node.store.Node, dir)
}
