package draft

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"dyad/internal/disk"
)

// world is a model of all that surrounds a Draft: a file, the processes that
// write it, the kernel, the ledger, and a service that can be restarted. What a
// process does in the kernel and what it tells the service are separate steps.
type world struct {
	// grain is that of the file's times.
	grain     time.Duration
	now, wall time.Duration

	file      modelFile
	processes map[int]*process
	// taskRunning is for the one task, which holds its files until it ends.
	taskRunning, taskFailed bool
	// rerun says that a process has opened the file, or asked to, since the last failure.
	rerun bool
	// allInTask says that every process so far belongs to it.
	allInTask, anyAsked bool
	// unfinished is the file as it was when last listed so, or as a rerun found it.
	unfinished Stamp
	// short makes probes fail for want of descriptors.
	short bool

	// The ledger.
	published modelFile
	verified  bool
	mark      Mark

	// The service's memory.
	draft   *Draft
	timer   time.Duration // zero for none
	summing *modelFile

	// promise is set while a close that succeeded has yet to be honoured.
	promise bool
	// lastCloseFailed says that the latest answer to a close was an error.
	lastCloseFailed bool
	// faults lists what the service has done wrong, and log all that has happened.
	faults, log []string
}

type modelFile struct {
	exists bool
	stamp  Stamp
	// content counts the changes so far.
	content int
	// partial says that it holds the unfinished work of a process that failed.
	partial bool
}

type phase uint8

const (
	idle      phase = iota
	permitted       // the service has answered its open, which it has yet to make
	writing
	closing // it has closed its descriptor, and has yet to say so
	waiting // for the answer to its close
	dying   // the service has yet to hear of that
	gone
)

type process struct {
	phase                    phase
	truncates, inTask, wrote bool
	inherited                bool
	// spoils says that it died with its work unfinished.
	spoils bool
	// answer is that of its last close.
	answer string
	// left is the file as a probe found it, without writers, after that close.
	left Stamp
}

const theTask = 7

func newWorld(grain time.Duration) *world {
	return &world{grain: grain, now: time.Hour, wall: time.Hour, processes: map[int]*process{}, taskRunning: true}
}

func (w *world) fault(format string, args ...any) {
	w.faults = append(w.faults, fmt.Sprintf(format, args...))
}

func (w *world) pids(in ...phase) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.processes)), func(pid int) bool { return !slices.Contains(in, w.processes[pid].phase) })
}

func (w *world) change(p *process, size int64) {
	w.wall++
	w.file.exists, p.wrote = true, true
	w.file.stamp = Stamp{Inode: 1, Size: size, Mtime: int64(w.wall.Truncate(w.grain))}
	w.file.content++
	if w.rerun || size == 0 {
		w.file.partial = false
	}
}

func (w *world) settled() bool {
	return w.grain == 1 || int64(w.wall) >= w.file.stamp.Mtime+int64(w.grain)
}

func (w *world) describe() File {
	if !w.file.exists {
		return File{Type: Absent}
	}
	f := File{Stamp: w.file.stamp, Coarse: w.grain > 1, Matches: w.published.exists && w.published.stamp == w.file.stamp}
	f.Unchanged = f.Matches && w.verified && !f.Coarse
	return f
}

func (w *world) dyingWriters() (pids []int) {
	if w.draft != nil {
		for pid, open := range w.draft.Writers {
			if open && w.processes[pid].phase >= dying {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (w *world) taskOf(p *process) Task {
	if p.inTask && w.taskRunning {
		return Task{theTask, true}
	}
	return Task{}
}

var errShort = errors.New("too many open files")

// send is the model of package writers.
func (w *world) send(e Event) {
	if w.draft == nil {
		w.draft = new(Draft)
	}
	for _, effect := range w.draft.Step(w.now, &e, nil) {
		switch effect.Kind {
		case Record:
			w.mark = effect.Mark
			if w.draft.State() == Unfinished {
				w.unfinished = w.file.stamp
			}
		case Probe:
			defer w.probe()
		case Publish:
			w.summing = new(w.file)
			defer w.send(Event{Kind: Summing})
		case CancelPublish:
			w.summing = nil
		case SetTimer:
			w.timer = w.now + effect.Delay
		case Answer:
			w.answer(effect.Err)
		case Discard, Forget, PublishLink:
			w.draft, w.timer, w.mark = nil, 0, Mark{}
		}
	}
}

func (w *world) probe() {
	e := Event{Kind: Probed, File: w.describe(), Dying: w.dyingWriters()}
	e.File.Settled, e.File.Writers = w.settled(), disk.NoWriter
	if len(w.pids(writing)) > 0 {
		e.File.Writers = disk.SomeWriter
	}
	if w.short {
		e.Err, e.Transient = errShort, true
	} else if e.File.Writers == disk.NoWriter && len(e.Dying) == 0 {
		for _, pid := range w.pids(idle, waiting, dying) {
			w.processes[pid].left = w.file.stamp
		}
	}
	w.send(e)
}

func (w *world) isPublished() bool {
	return w.published.exists && w.published.content == w.file.content
}

// checkReaders requires a change to be seen, by the stamp or by the draft.
func (w *world) checkReaders() {
	if w.describe().Matches && !w.isPublished() && (w.draft == nil || !w.draft.CountsAsChanged()) {
		w.fault("readers take a changed file for the published one")
	}
}

func (w *world) answer(err error) {
	// Writers that share a file share its fate.
	if errors.As(err, new(NotPublished)) {
		if w.promise = false; len(w.pids(dying, gone)) == 0 && !w.taskFailed {
			w.fault("a close failed though no writer has: %v", err)
		}
	}
	// What a failed writer left is never published, whichever error the last writer hears.
	if err != nil && (w.file.partial || w.unfinished == w.file.stamp) {
		w.promise = false
	}
	for _, pid := range w.pids(waiting) {
		p := w.processes[pid]
		p.phase, p.answer, w.lastCloseFailed = idle, "ok", err != nil
		if err != nil {
			p.answer = err.Error()
			continue
		}
		w.promise = w.promise || w.file.exists && !w.isPublished()
		// Success needs the file stored, held, or in the hands of another writer.
		if w.promise && !w.isPublished() && w.mark.Kind != Complete && len(w.pids(permitted, writing, closing, dying)) == 0 {
			w.fault("the close of %d succeeded, and nothing will publish the file", pid)
		}
	}
}

// The steps. Each reports whether it was possible.

func (w *world) askOpen(pid int, truncates, inTask bool) bool {
	p := w.processes[pid]
	if p != nil && p.phase != idle {
		return false
	}
	// The service lets an open wait for the news of writers that are dying.
	for _, other := range w.pids(dying) {
		w.news(other, "killed")
	}
	if w.draft != nil && w.draft.State() == Spoiled {
		w.unfinished = w.file.stamp
	}
	p = &process{phase: permitted, truncates: truncates, inTask: inTask}
	w.processes[pid], w.rerun = p, true
	w.allInTask = inTask && (w.allInTask || !w.anyAsked)
	w.anyAsked = true
	known := w.draft != nil || w.published.exists
	w.send(Event{Kind: Opened, PID: pid, Task: w.taskOf(p), File: w.describe(), How: How{Truncates: truncates, Unsettled: known && !w.settled()}})
	return true
}

func (w *world) in(pid int, phases ...phase) *process {
	if p := w.processes[pid]; p != nil && slices.Contains(phases, p.phase) {
		return p
	}
	return nil
}

func (w *world) open(pid int) bool {
	p := w.in(pid, permitted)
	if p != nil {
		unheard := slices.ContainsFunc(w.pids(dying), func(pid int) bool { return w.processes[pid].spoils })
		p.phase, w.rerun = writing, w.rerun || !unheard
		if p.truncates || !w.file.exists {
			w.change(p, 0)
		}
	}
	return p != nil
}

func (w *world) failOpen(pid int) bool {
	p := w.in(pid, permitted)
	if p != nil {
		p.phase = idle
		if w.draft != nil {
			w.send(Event{Kind: OpenFailed, PID: pid, File: w.describe()})
		}
	}
	return p != nil
}

func (w *world) fork(pid, child int) bool {
	p := w.in(pid, writing)
	if p == nil || w.processes[child] != nil {
		return false
	}
	w.processes[child] = &process{phase: writing, inherited: true, inTask: p.inTask}
	w.send(Event{Kind: Opened, PID: child, Task: w.taskOf(p), File: w.describe(), How: How{Inherited: true, Unsettled: !w.settled()}})
	return true
}

func (w *world) write(pid int, size int64) bool {
	p := w.in(pid, writing)
	if p != nil {
		w.change(p, size)
	}
	return p != nil
}

func (w *world) close(pid int) bool {
	p := w.in(pid, writing)
	if p != nil {
		p.phase = closing
	}
	return p != nil
}

func (w *world) tell(pid int) bool {
	p := w.in(pid, closing)
	if p == nil {
		return false
	}
	p.phase, p.answer = waiting, ""
	w.send(Event{Kind: Closed, PID: pid, Task: w.taskOf(p), Dying: w.dyingWriters()})
	if p.phase == waiting && (w.draft == nil || !w.draft.OwesAnswer()) {
		w.fault("the close of %d will never be answered", pid)
	}
	return true
}

// exit is a close that the service hears of only as the process's clean end.
func (w *world) exit(pid int) bool {
	p := w.in(pid, closing)
	if p == nil || w.draft == nil || !w.draft.Includes(pid) {
		return false
	}
	p.phase, p.answer = waiting, ""
	w.send(Event{Kind: Ended, PID: pid, File: w.describe(), Ending: Ending{Clean: true, Reported: true}, Dying: w.dyingWriters()})
	if p.phase == waiting && (w.draft == nil || !w.draft.OwesAnswer()) {
		p.phase = idle
	}
	return true
}

func (w *world) kill(pid int) bool {
	p := w.in(pid, idle, permitted, writing, closing, waiting)
	if p == nil {
		return false
	}
	if p.phase == writing && p.wrote && !p.inherited {
		w.file.partial, w.rerun, p.spoils = true, false, true
	}
	// A writer that dies before its close is answered takes earlier closes with
	// it, as does one that left the file to writers that DYAD cannot see.
	if p.phase != idle || w.mark.Kind == Begun {
		w.promise = false
	}
	p.phase = dying
	return true
}

func (w *world) news(pid int, how string) bool {
	p := w.in(pid, dying)
	if p == nil {
		return false
	}
	p.phase = gone
	if w.draft != nil {
		w.send(Event{Kind: Ended, PID: pid, File: w.describe(), Ending: Ending{Failed: how == "killed", Text: "was " + how}})
		w.promise = w.promise && (w.mark.Kind != Failed || !w.mayHaveSpoiled(p))
	}
	return true
}

// mayHaveSpoiled reports whether a dead process's work may be unfinished. If the last
// close could not look for other writers, that includes children that DYAD cannot see.
func (w *world) mayHaveSpoiled(p *process) bool {
	return p.answer != "ok" || w.lastCloseFailed && p.left != w.file.stamp
}

func (w *world) endTask(clean bool) bool {
	if !w.taskRunning {
		return false
	}
	w.taskRunning, w.taskFailed = false, !clean
	if w.draft != nil {
		w.promise = w.promise && (clean || !w.draft.Task().Holds)
		w.send(Event{Kind: TaskEnded, Task: Task{ID: theTask}, File: w.describe(), Ending: Ending{Clean: clean, Failed: !clean, Text: "failed"}})
	}
	return true
}

func (w *world) finishSum() bool {
	summed := w.summing
	if summed == nil {
		return false
	}
	w.summing = nil
	if summed.stamp != w.file.stamp {
		w.send(Event{Kind: Stored, Changed: true})
		return true
	}
	if summed.partial && (!w.published.exists || w.published.content != summed.content) {
		w.fault("the work of a failed writer was published")
	}
	if w.taskRunning && w.allInTask {
		w.fault("a task's file was published before the task ended")
	}
	w.published, w.verified, w.mark, w.promise = *summed, w.settled(), Mark{}, false
	w.send(Event{Kind: Stored})
	return true
}

func (w *world) sleep(d time.Duration) {
	for end := w.now + d; w.now < end; {
		step := end - w.now
		if w.timer != 0 {
			step = min(step, max(w.timer-w.now, 0))
		}
		w.now, w.wall = w.now+step, w.wall+step
		if w.timer != 0 && w.timer <= w.now {
			w.timer = 0
			w.send(Event{Kind: Tick})
		}
	}
}

func (w *world) setClock(by time.Duration) {
	// A file system whose times are fine never gives one twice. With whole seconds,
	// a step back under an open writer is left to the checksum of a transfer.
	if by > 0 || w.grain > 1 && len(w.pids(permitted, writing)) == 0 {
		w.wall += by
	}
}

func (w *world) restart() {
	w.draft, w.timer, w.summing = nil, 0, nil
	for _, pid := range w.pids(waiting) {
		w.processes[pid].phase = closing
	}
	for _, pid := range w.pids(dying) {
		w.processes[pid].phase = gone
	}
	if w.mark.Kind == Unmarked {
		return
	}
	e := Event{Kind: Recovered, Mark: w.mark, File: w.describe()}
	if w.mark.Task+w.mark.HeldBy != 0 && w.taskRunning {
		e.Task = Task{theTask, true}
	}
	for _, marked := range w.mark.AllWriters() {
		if w.in(marked.PID, gone) != nil {
			e.Dying, w.promise = append(e.Dying, marked.PID), false
		}
	}
	w.send(e)
	if w.draft != nil {
		w.send(Event{Kind: Tick})
	}
}

// quiesce lets every process finish well, and checks what must hold in the end.
func (w *world) quiesce() {
	w.short = false
	for range 3 {
		for pid := range 20 {
			_ = []bool{w.open(pid), w.close(pid), w.tell(pid), w.news(pid, "killed")}
		}
		w.endTask(true)
		w.sleep(3 * time.Second)
		w.finishSum()
	}
	if pids := w.pids(waiting); len(pids) > 0 {
		w.fault("%v still wait for their close", pids)
	}
	if w.promise && !w.isPublished() {
		w.fault("a close succeeded, and the file is not published")
	}
	switch {
	case w.draft != nil && (w.draft.State() != Unfinished || w.draft.Reason() == ""):
		w.fault("the draft is left %v", w.draft.State())
	case w.draft == nil && w.file.exists && !w.isPublished():
		w.fault("the file is neither published nor listed as unfinished")
	}
}

func (w *world) state() string {
	if w.draft == nil {
		return Done.String()
	}
	return w.draft.State().String()
}

// do runs one line of a script, and reports whether that was possible.
func (w *world) do(line string) bool {
	words := append(strings.Fields(line), "", "")
	pid, err := strconv.Atoi(words[0])
	if err == nil {
		words = words[1:]
	}
	possible := w.step(pid, words[0], words[1:])
	if possible {
		w.log = append(w.log, line)
		w.checkReaders()
	}
	return possible
}

func (w *world) step(pid int, verb string, args []string) bool {
	number, _ := strconv.Atoi(args[0])
	duration, _ := time.ParseDuration(args[0])
	switch verb {
	case "asks":
		return w.askOpen(pid, slices.Contains(args, "truncate"), slices.Contains(args, "task"))
	case "opens":
		return w.open(pid)
	case "fails":
		return w.failOpen(pid)
	case "forks":
		return w.fork(pid, number)
	case "writes":
		return w.write(pid, int64(number))
	case "closes":
		return w.close(pid)
	case "tells":
		return w.tell(pid)
	case "exits":
		return w.exit(pid)
	case "dies":
		return w.kill(pid)
	case "was":
		return w.news(pid, args[0])
	case "task":
		return w.endTask(args[0] == "succeeds")
	case "summed":
		return w.finishSum()
	case "restart":
		w.restart()
	case "sleep":
		w.sleep(duration)
	case "clock":
		w.setClock(duration)
	case "shortage":
		w.short = args[0] == "begins"
	case "times":
		w.grain = duration
	default:
		return false
	}
	return true
}
