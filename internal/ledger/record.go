package ledger

import (
	"dyad/internal/disk"
	"dyad/internal/wire"
)

// State says what a local file is to the service.
type State uint8

// The states.
const (
	// Unpublished: the file has no version, and the record is there for its flags.
	Unpublished State = iota
	// Original: this node published it.
	Original
	// Loaded: this node read it from the origin and published it.
	Loaded
	// Copy: it was fetched.
	Copy
	// Former: this node published it, and another has taken the name over.
	Former
	// Identical: the user's own file, found equal to the published version.
	Identical
	// Withdrawn: it was removed, and the catalog may not know yet.
	Withdrawn
)

// Flags qualify a record.
type Flags uint8

// The flags of a record.
const (
	// Summed means that Sum is set.
	Summed Flags = 1 << iota
	// Begun means that the process in Holder opened the file to write, and
	// that what it wrote is not yet published. With no Holder, a writer failed.
	Begun
	// Held means that the task in Holder is to publish the file when it ends.
	// With no Holder, the file is complete and has only to be published.
	Held
	// Edited means that a program that only consumes may have changed the file.
	Edited
	// Logged means that the catalog is known to have had the version.
	Logged
	// Unverified means that the bytes may have changed under the same stamp.
	Unverified
	// Linked means that the version has other names too.
	Linked
)

// Record describes a local file. Its fields are laid out to fill 64 bytes,
// since a node may know millions.
type Record struct {
	Version uint64
	// Sum is the checksum or, if the record is Withdrawn, the version that went.
	Sum uint64
	// Holder is a pid or a task, as Flags say. Otherwise it orders copies by
	// their last use, of which only the first is kept on disk.
	Holder uint64

	Inode        uint64
	Size         int64
	Mtime, Ctime int64
	Mode         uint32

	State State
	Flags Flags
}

// Stamp returns what stat said when the file had its Version.
func (r *Record) Stamp() disk.Stamp {
	return disk.Stamp{Inode: r.Inode, Size: r.Size, Mtime: r.Mtime, Ctime: r.Ctime, Mode: r.Mode}
}

// SetStamp sets what Stamp returns.
func (r *Record) SetStamp(s disk.Stamp) {
	r.Inode, r.Size, r.Mtime, r.Ctime, r.Mode = s.Inode, s.Size, s.Mtime, s.Ctime, s.Mode
}

// Matches reports whether a file still is the record's Version. A staged
// file's change time moves as it gets its name; but its modification time lies
// in the past, so that any write shows there.
func (r *Record) Matches(s disk.Stamp) bool {
	return s.SameBytes(r.Stamp()) && s.Mode == r.Mode && (r.Ctime == 0 || s.Ctime == r.Ctime)
}

// SurelyMatches is Matches for a file that need not be read again to know.
func (r *Record) SurelyMatches(s disk.Stamp) bool { return r.Flags&Unverified == 0 && r.Matches(s) }

// HasDraft reports whether the file is begun or held.
func (r *Record) HasDraft() bool { return r.Flags&(Begun|Held) != 0 }

// Owned reports whether this node answers for the version.
func (r *Record) Owned() bool { return r.State == Original || r.State == Loaded }

// IsDir reports whether the record is of a directory. A Copy of one was made by
// the service, and has no Version of its own.
func (r *Record) IsDir() bool { return r.Stamp().IsDir() }

// Cached reports whether the file counts against the capacity.
func (r *Record) Cached() bool { return r.State == Copy || r.State == Loaded }

// Append adds the encoded record to b.
func (r *Record) Append(b []byte) []byte {
	b = append(b, byte(r.State), byte(r.Flags))
	for _, word := range [...]uint64{r.Version, r.Sum, uint64(r.Mtime), uint64(r.Ctime)} {
		b = wire.AppendWord(b, word)
	}
	for _, number := range [...]uint64{r.Holder, r.Inode, uint64(r.Size), uint64(r.Mode)} {
		b = wire.AppendNumber(b, number)
	}
	return b
}

func readRecord(in *wire.Reader) (r Record) {
	r.State, r.Flags = State(in.Byte()), Flags(in.Byte())
	r.Version, r.Sum, r.Mtime, r.Ctime = in.Word(), in.Word(), int64(in.Word()), int64(in.Word())
	r.Holder, r.Inode, r.Size, r.Mode = in.Number(), in.Number(), int64(in.Number()), uint32(in.Number())
	return r
}
