package store

import (
	"errors"

	"golang.org/x/sys/unix"

	"dyad/internal/checksum"
	"dyad/internal/disk"
	"dyad/internal/failure"
	"dyad/internal/ledger"
)

// Growth says how the writers of a draft treat its file.
type Growth struct {
	// Attempt counts the times that they have failed, or started over.
	Attempt uint64
	// Stale is the file as it was before an open that truncates it.
	Stale disk.Stamp
	// InPlace says that it has bytes from before the draft, which they may change.
	InPlace bool
	// Appends says that it starts with the version in its record, and that they only add to that.
	Appends bool
	// Failure says why it will not be published, if they have failed.
	Failure string
}

var (
	// ErrNoDraft means that no program on this node is writing the name.
	ErrNoDraft = errors.New("it is not being written")
	// ErrNotGrowing means that the bytes of a draft so far say nothing of its next version.
	ErrNotGrowing = errors.New("it is not being written from start to end")
)

// Growing is a draft whose bytes may be read as they are written.
type Growing struct {
	File
	Growth
	// FD is the caller's to close.
	FD int
	// ID changes with the file, its attempt, and each publish.
	ID uint64
	// Base is the version that is being appended to, if Appends is set.
	Base ledger.Record
}

// OpenGrowing opens the name's draft, unless its Failure is set.
func (f File) OpenGrowing() (g Growing, err error) {
	l := f.Lock()
	defer l.Unlock()
	d := l.Draft()
	if g.File, g.FD = f, -1; d == nil {
		return g, ErrNoDraft
	}
	if g.Growth, g.Base = d.Growth(), l.Record(); g.Failure != "" {
		return g, nil
	}
	fd, stamp, err := disk.OpenToRead(f.Path)
	if failure.IsAbsent(err) || errors.Is(err, unix.ELOOP) {
		return g, ErrNotGrowing
	} else if err != nil {
		return g, err
	} else if g.InPlace || !stamp.IsRegular() || stamp == g.Stale {
		unix.Close(fd)
		return g, ErrNotGrowing
	}
	g.FD, g.ID = fd, checksum.BlockSum{Index: int64(stamp.Inode), Hash: g.Base.Version + g.Attempt}.Share()|1
	return g, nil
}
