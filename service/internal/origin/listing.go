package origin

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/mirror"
	"dyad/internal/request"
	"dyad/internal/wire"
)

const (
	// A parallel file system answers many stats at once far sooner than one after another.
	statWorkers, statsPerWorker = 16, 256
	// pageSize is about that of one reply with a part of a listing.
	pageSize = 512 << 10
	// entryCost is the memory of an Entry beside its texts.
	entryCost = 64
)

// Entry is a file, a directory or a link at the origin. The zero Entry is none.
type Entry struct {
	Base        string
	Size, Mtime int64
	Mode        uint32
	// Link is the text of a link.
	Link string
}

// Exists reports whether there is anything.
func (e Entry) Exists() bool { return e.Mode != 0 }

// IsDir reports whether it is a directory.
func (e Entry) IsDir() bool { return e.Mode&unix.S_IFMT == unix.S_IFDIR }

// IsLink reports whether it is a link that stays one.
func (e Entry) IsLink() bool { return e.Mode&unix.S_IFMT == unix.S_IFLNK }

// Type is its DT_ value.
func (e Entry) Type() byte { return byte(e.Mode & unix.S_IFMT >> 12) }

// listing is one directory, sorted by name.
type listing struct {
	entries []Entry
	// denied is set for a directory that may be searched but not read.
	denied error
}

func (l *listing) find(base string) Entry {
	if i, found := slices.BinarySearchFunc(l.entries, base, func(e Entry, base string) int { return strings.Compare(e.Base, base) }); found {
		return l.entries[i]
	}
	return Entry{}
}

func (l *listing) cost() int {
	cost := 4 * entryCost
	for _, e := range l.entries {
		cost += entryCost + len(e.Base) + len(e.Link)
	}
	return cost
}

// read lists a directory of the origin itself.
func (o *Origins) read(at place, progress *request.Progress) (*listing, error) {
	// Without O_DIRECTORY, a FIFO in its place would block.
	dir, err := os.OpenFile(at.path(), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if failure.IsAbsent(err) {
		return &listing{}, nil
	} else if errors.Is(err, unix.EACCES) {
		return &listing{denied: err}, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	bases, err := dir.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	slices.Sort(bases)
	entries := make([]Entry, len(bases))
	var workers errgroup.Group
	workers.SetLimit(statWorkers)
	for first := 0; first < len(bases); first += statsPerWorker {
		workers.Go(func() (err error) {
			for i := first; i < min(len(bases), first+statsPerWorker) && err == nil; i++ {
				entries[i], err = o.describe(at, bases[i])
				progress.Mark()
			}
			return cmp.Or(err, o.Background.Context().Err())
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	o.Metrics.OriginListings.Add(1)
	return &listing{entries: slices.DeleteFunc(entries, func(e Entry) bool { return !e.Exists() })}, nil
}

// describe puts a link's target in its place, unless the link would mean the same in a managed directory.
func (o *Origins) describe(at place, base string) (Entry, error) {
	path, text := at.path()+"/"+base, ""
	stamp, err := disk.Lstat(path)
	if stamp.IsLink() {
		if text, err = os.Readlink(path); err == nil && !o.staysLink(at, base, text) {
			// One that leads nowhere is left out.
			stamp, _ = disk.Stat(path)
			text = ""
		}
	}
	switch {
	case err != nil && !failure.IsAbsent(err):
		return Entry{}, err
	case err != nil, !stamp.IsRegular() && !stamp.IsDir() && !stamp.IsLink(), !mirror.ValidName(mirror.Join(at.dir, base)):
		return Entry{}, nil
	}
	return Entry{base, stamp.Size, stamp.Mtime, stamp.Mode, text}, nil
}

func (o *Origins) staysLink(at place, base, text string) bool {
	if filepath.IsAbs(text) {
		return o.Posix
	} else if !mirror.LinkStaysInside(mirror.Join(at.dir, base), text) {
		return false
	} else if !strings.Contains(text, "..") {
		return true
	}
	// Below a link that was followed, ".." leads elsewhere.
	resolved, _ := filepath.EvalSymlinks(at.path())
	return resolved == at.path()
}

// appendPage encodes the entries from first on that fit a reply, after a byte that says whether more follow.
func (l *listing) appendPage(b []byte, first int64) []byte {
	more := len(b)
	b = append(b, 0)
	for _, e := range l.entries[min(first, int64(len(l.entries))):] {
		if len(b)-more > pageSize {
			b[more] = 1
			break
		}
		b = wire.AppendWord(wire.AppendNumber(wire.AppendText(b, e.Base), uint64(e.Size)), uint64(e.Mtime))
		b = wire.AppendText(wire.AppendNumber(b, uint64(e.Mode)), e.Link)
	}
	return b
}

// addPage undoes appendPage.
func (l *listing) addPage(page []byte) (more bool, err error) {
	r := wire.NewReader(page)
	more = r.Byte() != 0
	if more && !r.More() {
		return false, wire.ErrMalformed
	}
	for r.More() && r.Err() == nil {
		e := Entry{r.Text(), int64(r.Number()), int64(r.Word()), uint32(r.Number()), r.Text()}
		n := len(l.entries)
		if !mirror.ValidName("d/"+e.Base) || strings.Contains(e.Base, "/") || n > 0 && e.Base <= l.entries[n-1].Base ||
			e.Size < 0 || e.IsLink() != (e.Link != "") || !e.IsLink() && !e.IsDir() && e.Type() != unix.DT_REG {
			return false, wire.ErrMalformed
		}
		l.entries = append(l.entries, e)
	}
	return more, r.Err()
}
