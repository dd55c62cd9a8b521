package draft

import (
	"time"

	"dyad/internal/disk"
)

// EventKind says what has happened. Its comment names the fields that it uses.
type EventKind uint8

// The events.
const (
	// Opened: PID is about to open the file for writing, or has inherited it
	// (How, Task, File).
	Opened EventKind = iota
	// OpenFailed: PID's open failed after all (File).
	OpenFailed
	// Closed: PID has closed its last descriptor or mapping (Task, Dying, Prompt).
	Closed
	// GaveUp: PID says that what it wrote is incomplete (File).
	GaveUp
	// Ended: PID has ended, or says that it is about to (Ending, File, Dying).
	Ended
	// TaskEnded: the task's command has ended (Task, Ending, File).
	TaskEnded
	// Arrived: PID has linked, renamed or touched a file that had no draft (Task).
	Arrived
	// Moved: the file has been renamed.
	Moved
	// Touched: its mode or times have been set (File).
	Touched
	// Removed: the file has been removed or replaced.
	Removed
	// Approved: PID asks to publish it as it is, once Task, if any, has ended.
	Approved
	// PublishedByHand: the file has been published as it is.
	PublishedByHand
	// Recovered: the last run of the service left Mark in the ledger (Task if it
	// is still running, Dying, File). A Tick follows when the service is ready.
	Recovered
	// Tick: the time that SetTimer named has passed.
	Tick
	// Probed answers Probe (File and Dying, or Err).
	Probed
	// Summing says that Stored will take a while, so that a restart may come first.
	Summing
	// Stored answers Publish (Changed or Err, if it failed).
	Stored
)

// Event is one thing that has happened to a file.
type Event struct {
	Kind   EventKind
	PID    int
	Task   Task
	How    How
	Ending Ending
	File   File
	Mark   Mark
	// Dying lists the open writers that have ended or begun to, though their
	// Ended is still to come.
	Dying []int
	// Prompt says that a Closed file is published at once, even if it is empty.
	Prompt bool
	// Changed says that the file changed while it was being summed.
	Changed bool
	// Err says why the file could not be read or stored, and Transient that
	// trying again may help.
	Err       error
	Transient bool
}

// Task is the `dyad run` that a program belongs to. The zero Task is none.
type Task struct {
	ID uint64
	// Holds says that nothing is published until the task exits 0.
	Holds bool
}

// How describes an open.
type How struct {
	Inherited, Truncates, Maps bool
	// Guarded says that a writer which appends will report any other change.
	Guarded bool
	// Unsettled says that a change now might not show in the file's stamp.
	Unsettled bool
}

// Ending says how a process ended. If none of its flags is set, nobody knows.
type Ending struct {
	Clean, Failed bool
	// Terminated says that it failed by SIGTERM.
	Terminated bool
	// Reported says that the process itself, or its parent, has told of it.
	Reported bool
	// Text completes "its writer", as in "was killed by SIGKILL".
	Text string
}

// Stamp tells one content of a file from another, as far as its times allow.
type Stamp struct {
	Inode       uint64
	Size, Mtime int64
}

// Type is what is at a path.
type Type uint8

// The types.
const (
	Regular Type = iota
	Absent
	Link
	// Special is a directory, a pipe, a socket or a device.
	Special
)

// File describes the file at the moment of an event.
type File struct {
	Type  Type
	Stamp Stamp
	// Matches says that the stamp is that of the version in the ledger, and
	// Unchanged that this proves the bytes to be the same.
	Matches, Unchanged bool
	// Coarse says that the file's times come in whole seconds.
	Coarse bool
	// Only a probe sets these two. Settled says that any later change will
	// show in the stamp.
	Writers disk.Writers
	Settled bool
}

func (f File) is(stamp Stamp) bool { return stamp != Stamp{} && f.Type == Regular && f.Stamp == stamp }

// EffectKind says what is to be done.
type EffectKind uint8

// The effects.
const (
	// Record puts Mark in the ledger.
	Record EffectKind = iota
	// Probe looks at the file, and sends Probed before any other event.
	Probe
	// Publish sums and stores the file that was just probed, and sends Stored.
	// Other events may come first, after Summing. Storing clears the ledger's mark.
	Publish
	// CancelPublish takes Publish back: nothing is stored, and no Stored comes.
	CancelPublish
	// SetTimer sends Tick after Delay, in place of any earlier timer.
	SetTimer
	// Answer gives Err to the programs that wait for the draft.
	Answer
	// Wake has the readers that wait for the name look again.
	Wake
	// Discard ends the draft, clears its mark and wakes readers.
	Discard
	// Forget ends the draft and leaves the ledger to whoever removed the file.
	Forget
	// PublishLink ends the draft and publishes the link that is in its place.
	PublishLink
)

// Effect is one thing to be done.
type Effect struct {
	Kind  EffectKind
	Mark  Mark
	Delay time.Duration
	Err   error
	// MustSum forbids Publish to take a checksum over from the file's former name.
	MustSum bool
}

// NotPublished is the Answer for a file that a writer has left incomplete.
type NotPublished struct{ Reason string }

func (e NotPublished) Error() string { return "it is not published, since " + e.Reason }
