package mirror

import (
	"fmt"
	"strings"

	"dyad/internal/local"
	"dyad/internal/wire"
)

// format is the version of catalog entries. A batch is that byte, the name of
// the node that wrote it, and entries.
const format = 1

// Kind says what an entry records.
type Kind uint8

// The kinds of entry.
const (
	// File publishes a version of a name.
	File Kind = iota + 1
	// Link publishes a symbolic link to Text.
	Link
	// Withdraw removes the name if its version is Ref, or the writer's own.
	Withdraw
	// Claim reserves the reading of a name from the origin. It holds only if
	// the name's entry or claim is still version Ref, or zero and absent.
	Claim
	// TaskBegin says that a task, one of Size writers, produces a directory.
	TaskBegin
	// TaskEnd ends the task that began as Ref; Text says how, if it failed.
	TaskEnd
	// Seal says that a directory is complete.
	Seal
)

// Flags qualify an entry.
type Flags uint8

// The flags of an entry.
const (
	// Summed means that Sum is set.
	Summed Flags = 1 << iota
	// FromOrigin marks a file that can be read from the origin again.
	FromOrigin
	// Replayed marks an entry that is put back from a ledger. Its place in
	// the log says nothing of its age, so it yields to higher versions.
	Replayed
)

// Item describes one version of a name.
type Item struct {
	// Version exceeds the publisher's earlier versions, and every version of
	// the name that it knew of.
	Version uint64
	Size    int64
	Mtime   int64
	Sum     uint64
	Mode    uint16
	Kind    Kind
	Flags   Flags
}

// Entry is one change to the catalog.
type Entry struct {
	Item
	Name  string
	Owner string
	Ref   uint64
	Text  string
}

// ValidName reports whether name stays below a directory and is not one of
// the service's own.
func ValidName(name string) bool {
	if len(name) >= 4096 || strings.IndexByte(name, 0) >= 0 {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || len(part) > 255 || strings.HasPrefix(part, local.TempPrefix) {
			return false
		}
	}
	return true
}

// StartBatch begins a batch of the owner's entries.
func StartBatch(b []byte, owner string) []byte { return wire.AppendText(append(b, format), owner) }

// Append adds the entry to a batch.
func (e *Entry) Append(b []byte) []byte {
	b = wire.AppendWord(wire.AppendText(append(b, byte(e.Kind), byte(e.Flags)), e.Name), e.Version)
	b = wire.AppendWord(wire.AppendWord(wire.AppendNumber(b, uint64(e.Size)), uint64(e.Mtime)), e.Sum)
	return wire.AppendText(wire.AppendNumber(wire.AppendNumber(b, uint64(e.Mode)), e.Ref), e.Text)
}

// ParseBatch visits the sound entries of a batch. Its error describes the
// last that it left out.
func ParseBatch(batch []byte, visit func(Entry)) (err error) {
	r := wire.NewReader(batch)
	if version := r.Byte(); version != format {
		return fmt.Errorf("a batch of format %d, not %d", version, format)
	}
	owner := r.Text()
	for r.More() {
		e := Entry{Owner: owner}
		e.Kind, e.Flags, e.Name, e.Version = Kind(r.Byte()), Flags(r.Byte()), r.Text(), r.Word()
		e.Size, e.Mtime, e.Sum = int64(r.Number()), int64(r.Word()), r.Word()
		e.Mode, e.Ref, e.Text = uint16(r.Number()&0o777), r.Number(), r.Text()
		switch {
		case r.Err() != nil:
		case e.Kind < File || e.Kind > Seal || e.Size < 0 || e.Version == 0 || e.Version >= 1<<63:
			err = fmt.Errorf("a senseless entry for %q from node %q", e.Name, owner)
		case !ValidName(e.Name) && (e.Name != "" || e.Kind < TaskBegin):
			err = fmt.Errorf("the bad name %q from node %q", e.Name, owner)
		case e.Kind == Link && !LinkStaysInside(e.Name, e.Text):
			err = fmt.Errorf("the link %q from node %q, which leaves the directory", e.Name, owner)
		default:
			visit(e)
		}
	}
	if r.Err() != nil {
		return r.Err()
	}
	return err
}

// LinkStaysInside reports whether a link's target is relative and stays below
// the managed directory. ".." may only lead, since after another link it
// could go anywhere.
func LinkStaysInside(name, target string) bool {
	if target == "" || target[0] == '/' || len(target) >= 4096 || strings.IndexByte(target, 0) >= 0 {
		return false
	}
	depth, descended := strings.Count(name, "/"), false
	for part := range strings.SplitSeq(target, "/") {
		switch part {
		case "", ".":
		case "..":
			if depth--; depth < 0 || descended {
				return false
			}
		default:
			descended = true
		}
	}
	return true
}

// Split returns a name's directory, empty at the top, and its last component.
func Split(name string) (dir, base string) {
	slash := strings.LastIndexByte(name, '/')
	return name[:max(slash, 0)], name[slash+1:]
}
