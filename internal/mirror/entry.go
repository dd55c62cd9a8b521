package mirror

import (
	"cmp"
	"fmt"
	"strings"

	"dyad/internal/local"
	"dyad/internal/wire"
)

// format is the version of catalog entries. A batch is that byte, the name of
// the node that wrote it, its serial, and entries. Version 1 has no serial, one
// byte of flags, no MovesSeen, and no kind after Seal. Version 3 adds Settled, and snapshots,
// version 4 the flag Tree, and version 5 rules.
const format = 5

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

	// Dir publishes a directory, which then stays even while it is empty.
	Dir
	// Move renames a file or a tree to Text. Versions and owners stay.
	Move
	// HardLink gives a file the further name Text.
	HardLink
	// Remove removes a file or a link, whoever owns it; with a Ref, only that version.
	Remove
	// RemoveDir removes an empty directory, whoever made it.
	RemoveDir
	// Begin says that the node is writing a name that has no version yet, and
	// End that the Begin with version Ref is over.
	Begin
	End
	// Lease says that the node acts on its mirror without reading the log first:
	// to create files or, with Listing, to describe those of one directory.
	// EndLease ends the Lease with version Ref of the node in Text.
	Lease
	EndLease
	// Stop says that all services have stopped. Owners publish their names again
	// as they return, and what was removed or replaced stays known.
	Stop
	// Settled says that the node's ledger has caught up with the start of generation
	// Ref, which is named by Sum. Its Version means nothing.
	Settled
	// Save and Replicate set or end a Rule.
	Save
	Replicate
)

// IsEvent reports whether the entry is of a task or a seal.
func (k Kind) IsEvent() bool { return k >= TaskBegin && k <= Seal }

// Flags qualify an entry.
type Flags uint16

// The flags of an entry.
const (
	// Summed means that Sum is set.
	Summed Flags = 1 << iota
	// FromOrigin marks a file that can be read from the origin again.
	FromOrigin
	// Replayed marks an entry that is put back from a ledger. Its place in
	// the log says nothing of its age, so it yields to higher versions.
	Replayed
	// Linked marks a file that has several names.
	Linked
	// Outside marks a link that may lead anywhere, and Rooted one whose Text
	// follows the absolute path of each node's directory.
	Outside
	Rooted

	// Conditional makes a File hold only if the name's version is still Ref.
	Conditional
	// Exclusive makes a Dir, Begin or Move hold only if the new name is free.
	Exclusive
	// Exchange makes a Move swap its two names.
	Exchange
	// Strict has the entry checked as a file system would.
	Strict
	// Detached says that a File is another file than the one that had the name,
	// whose other names keep their version.
	Detached
	// Listing qualifies a Lease.
	Listing
	// Continued says that the entry takes effect only together with the next.
	Continued
	// Advisory marks a Begin that only tells where a name is being written, and claims nothing.
	Advisory
	// Tree makes a Lease with Listing cover every change at or below its Name.
	Tree

	// lasting are the flags that describe a version, and not its entry.
	lasting = Conditional - 1
	// Deletes makes a Save follow renames and removals.
	Deletes = Strict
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
	// MovesSeen is how many renames its node had carried out. The later ones
	// apply to Name too, as they do to that node's file.
	MovesSeen uint64
}

// IsRequest reports whether a program waits for the log to accept or refuse the
// entry. Its Sum is then a token: of two with the same one, only the first acts.
func (e *Entry) IsRequest() bool {
	return e.Kind >= Move && e.Kind <= RemoveDir || e.Flags&Exclusive != 0
}

// serial numbers the batches of one run of a node, so that one that is sent
// twice counts once. The zero serial is for a batch that never reaches the log.
type serial struct{ run, number uint64 }

// ValidName reports whether name stays below a directory and is not one of
// the service's own.
func ValidName(name string) bool { return len(name) < 4096 && staysInside(name) }

// staysInside is ValidName at any length, which renames of directories can reach.
func staysInside(name string) bool {
	if _, private := Below(local.PrivateDir, name); private || strings.IndexByte(name, 0) >= 0 {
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
func StartBatch(b []byte, owner string) []byte { return startBatch(b, owner, serial{}) }

func startBatch(b []byte, owner string, s serial) []byte {
	return wire.AppendNumber(wire.AppendWord(wire.AppendText(append(b, format), owner), s.run), s.number)
}

// StopBatch returns the batch that a log gets when its group has stopped.
func StopBatch() []byte {
	return (&Entry{Item: Item{Kind: Stop, Version: 1}}).Append(StartBatch(nil, ""))
}

// Append adds the entry to a batch.
func (e *Entry) Append(b []byte) []byte {
	b = wire.AppendWord(wire.AppendText(wire.AppendNumber(append(b, byte(e.Kind)), uint64(e.Flags)), e.Name), e.Version)
	b = wire.AppendWord(wire.AppendWord(wire.AppendNumber(b, uint64(e.Size)), uint64(e.Mtime)), e.Sum)
	return wire.AppendNumber(wire.AppendText(wire.AppendNumber(wire.AppendNumber(b, uint64(e.Mode)), e.Ref), e.Text), e.MovesSeen)
}

// ParseBatch visits the sound entries of a batch. Its error describes the
// last that it left out.
func ParseBatch(batch []byte, visit func(Entry)) error {
	_, err := parseBatch(batch, visit)
	return err
}

func parseBatch(batch []byte, visit func(Entry)) (s serial, err error) {
	r := wire.NewReader(batch)
	version := r.Byte()
	if version < 1 || version > format {
		return s, fmt.Errorf("a batch of format %d, and this release reads up to %d", version, format)
	}
	owner := r.Text()
	if version > 1 {
		s = serial{r.Word(), r.Number()}
	}
	for r.More() {
		e := Entry{Owner: owner}
		// The flags of version 1 are below 128, and so read as a number too.
		e.Kind, e.Flags, e.Name, e.Version = Kind(r.Byte()), Flags(r.Number()), r.Text(), r.Word()
		e.Size, e.Mtime, e.Sum = int64(r.Number()), int64(r.Word()), r.Word()
		e.Mode, e.Ref, e.Text = uint16(r.Number()&0o777), r.Number(), r.Text()
		if version > 1 {
			e.MovesSeen = r.Number()
		}
		if r.Err() != nil {
			return s, r.Err()
		} else if fault := e.check(); fault != nil {
			err = fmt.Errorf("%w from node %q", fault, owner)
		} else {
			visit(e)
		}
	}
	return s, cmp.Or(r.Err(), err)
}

func (e *Entry) check() error {
	switch {
	case e.Kind < File || e.Kind > Replicate || e.Size < 0 || e.Version == 0 || e.Version >= 1<<63, e.Kind.IsRule() && !e.Rule().isSound():
		return fmt.Errorf("a senseless entry for %q", e.Name)
	case !ValidName(e.Name) && (e.Name != "" || !e.Kind.IsEvent() && e.Kind < End):
		return fmt.Errorf("the bad name %q", e.Name)
	case (e.Kind == Move || e.Kind == HardLink) && !ValidName(e.Text):
		return fmt.Errorf("the bad name %q", e.Text)
	case e.Kind == Link && e.Flags&(Outside|Rooted) == 0 && !LinkStaysInside(e.Name, e.Text):
		return fmt.Errorf("the outward link %q", e.Name)
	}
	return nil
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

// Below reports whether name is top or lies below it, and returns what follows
// top: nothing, or a path that starts with a slash.
func Below(top, name string) (rest string, ok bool) {
	if top == "" && name != "" {
		return "/" + name, true
	}
	rest, ok = strings.CutPrefix(name, top)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// Join returns the name of base in dir.
func Join(dir, base string) string {
	if dir == "" {
		return base
	}
	return dir + "/" + base
}
