package keep

// What `dyad keep` writes has a mark, by which any node of any later job knows it,
// and knows its version. The mark also has the file's stamp, so that it ceases to
// count once somebody changes the file.

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/local"
	"dyad/internal/mirror"
)

const (
	markAttribute = "user.dyad.kept"
	// markFormat is the format's version, then the file's version, checksum, inode, size and time.
	markFormat = "1 %d %d %d %d %d"
)

// marks are those of one destination.
type marks struct{ root string }

// found is what is at a path. Its version is zero unless it has a mark that counts.
type found struct {
	disk.Stamp
	version, sum uint64
	// listed says that the mark is not an attribute.
	listed bool
}

func (f found) hasBytesOf(e mirror.Entry) bool {
	return f.version != 0 && f.IsRegular() && e.Kind == mirror.File && e.Flags&mirror.Summed != 0 && f.sum == e.Sum && f.Size == e.Size
}

// attribute says where a mark is. A link can have no attributes, so its directory has it.
func attribute(path string, stamp disk.Stamp) (holder, name string) {
	if stamp.IsLink() {
		return filepath.Dir(path), fmt.Sprintf("%s.%d", markAttribute, stamp.Inode)
	}
	return path, markAttribute
}

// listing is the link whose text is the mark, where the file system takes no attribute. Lustre needs a mount option for those.
func (m marks) listing(stamp disk.Stamp) string {
	return fmt.Sprintf("%s/%s/kept/%d", m.root, local.PrivateDir, stamp.Inode)
}

// lasting leaves out what changes in a directory with its entries.
func lasting(stamp disk.Stamp) disk.Stamp {
	if stamp.IsDir() {
		return disk.Stamp{Inode: stamp.Inode}
	}
	return disk.Stamp{Inode: stamp.Inode, Size: stamp.Size, Mtime: stamp.Mtime}
}

func (m marks) mark(path string, item mirror.Item) error {
	stamp, err := disk.Lstat(path)
	if err != nil {
		return err
	}
	s := lasting(stamp)
	mark := fmt.Sprintf(markFormat, item.Version, item.Sum, s.Inode, s.Size, s.Mtime)
	if holder, name := attribute(path, stamp); unix.Lsetxattr(holder, name, []byte(mark), 0) == nil {
		return nil
	}
	_ = disk.Remove(m.listing(stamp))
	return disk.Symlink(mark, m.listing(stamp))
}

func (m marks) inspect(path string) (f found) {
	if f.Stamp, _ = disk.Lstat(path); !f.Exists() {
		return f
	}
	var value [128]byte
	holder, name := attribute(path, f.Stamp)
	n, err := unix.Lgetxattr(holder, name, value[:])
	mark := string(value[:max(n, 0)])
	if f.listed = err != nil; f.listed {
		mark, _ = disk.Readlink(m.listing(f.Stamp))
	}
	if version, sum, stamp := parseMark(mark); stamp == lasting(f.Stamp) {
		f.version, f.sum = version, sum
	}
	return f
}

// parseMark returns zeros for anything but a mark.
func parseMark(mark string) (version, sum uint64, stamp disk.Stamp) {
	if _, err := fmt.Sscanf(mark, markFormat, &version, &sum, &stamp.Inode, &stamp.Size, &stamp.Mtime); err != nil {
		return 0, 0, disk.Stamp{}
	}
	return version, sum, stamp
}

// unmark is for what has gone from a path, and may have left its mark.
func (m marks) unmark(path string, f found) {
	switch {
	case f.version == 0:
	case f.listed:
		// Its number may be another file's by now.
		mark, _ := disk.Readlink(m.listing(f.Stamp))
		if version, _, _ := parseMark(mark); version == f.version {
			_ = disk.Remove(m.listing(f.Stamp))
		}
	case f.IsLink():
		_ = unix.Lremovexattr(attribute(path, f.Stamp))
	}
}
