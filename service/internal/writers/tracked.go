package writers

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"dyad/internal/failure"
	"dyad/internal/ledger"
	"dyad/internal/proc"
	"dyad/internal/request"
	"dyad/internal/trace"
	"dyad/service/internal/draft"
	"dyad/service/internal/store"
)

// tracked is a draft, and what it takes to carry out its effects.
type tracked struct {
	draft.Draft
	writers *Writers
	// file changes with a rename, under the locks of both names.
	file     atomic.Pointer[store.File]
	formerly store.File
	// earlier is the file's record from before a rename or chmod, which saves
	// summing it again.
	earlier ledger.Record
	// fsync says that one of its writers has asked for that.
	fsync    bool
	failedAt time.Time
	// opener is the first of its latest writers, who came at openedAt.
	opener   trace.Process
	openedAt time.Time
	// door is the process of the mount that has it open for its writers, or zero.
	door int
	// refusal says why the catalog has refused the file, until a writer opens it.
	refusal string

	// noted is the file under which the ledger has its draft.Details, if any.
	noted store.File

	openings []opening

	growth store.Growth
	// advertising runs until the draft has lasted long enough to tell other nodes of it.
	advertising *time.Timer

	watched []int
	tasks   []*task
	timer   *time.Timer
	// summing is the sum that is under way outside the lock, if any.
	summing *sum
	// progress is marked while the file is summed.
	progress request.Progress
	// pending is the next Answer, if a program waits for it.
	pending *answer
}

// sum is the part of publishing a large file that needs no lock.
type sum struct {
	store.Content
	ctx    context.Context
	cancel context.CancelFunc
}

type answer struct {
	given chan struct{}
	err   error
	// verdict is the name's at the time of the Answer.
	verdict *store.Verdict
}

func find(l store.Locked) *tracked {
	t, _ := l.Draft().(*tracked)
	return t
}

func (w *Writers) track(l store.Locked) *tracked {
	t := &tracked{writers: w}
	t.file.Store(&l.File)
	l.SetDraft(t)
	return t
}

// lock locks whichever name the draft has now.
func (t *tracked) lock() store.Locked {
	for {
		f := t.file.Load()
		l := f.Lock()
		if t.file.Load() == f {
			return l
		}
		l.Unlock()
	}
}

// WrittenBy implements store.Draft.
func (t *tracked) WrittenBy(r store.Reader) bool {
	if t.Held() && r.Task != 0 && t.Task().ID == r.Task {
		return true
	}
	return len(t.watched) > 0 && proc.Descends(r.PID, t.Includes)
}

// Removed implements store.Draft.
func (t *tracked) Removed(l store.Locked) { t.apply(l, draft.Event{Kind: draft.Removed}) }

// Moved implements store.Draft.
func (t *tracked) Moved(from, to store.Locked) {
	t.rename(from, to)
	t.report(to, t.applyNow(to, draft.Event{Kind: draft.Moved}))
}

func (t *tracked) rename(from, to store.Locked) {
	if find(from) == t {
		from.SetDraft(nil)
	}
	t.formerly = from.File
	t.file.Store(&to.File)
	to.SetDraft(t)
	t.growth.Appends = false
	t.advertiseLater()
}

// Reason implements store.Draft.
func (t *tracked) Reason() string {
	if t.refusal != "" && !t.InProgress() {
		return t.refusal
	}
	return t.Draft.Reason()
}

// dying lists the open writers, other than one, that are known to be ending.
func (t *tracked) dying(except int) (pids []int) {
	for pid, open := range t.Writers {
		if open && pid > 0 && pid != except && proc.Dying(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (t *tracked) doorDied() bool { return t.door != 0 && t.OpenWriters() > 0 && proc.Dying(t.door) }

// giveUpIfDoorDied is for writers that have lost the file with their mount, however they go on to end.
func (t *tracked) giveUpIfDoorDied(l store.Locked) {
	if !t.doorDied() {
		return
	}
	t.door = 0
	for _, pid := range slices.Clone(t.watched) {
		t.apply(l, draft.Event{Kind: draft.GaveUp, PID: pid, File: describe(l.File)})
	}
}

// outcome is what is left to do, once the lock is released, after an event.
type outcome struct {
	tracked *tracked
	// err is the Answer, or a failure to carry out an effect.
	err error
	// answered says that the event's Answer has come; otherwise it may be pending.
	answered bool
	pending  *answer
	sum      *sum
	// verdict is the catalog's, for a change that depends on an earlier version.
	verdict *store.Verdict
}

// begin applies an event of a program that will wait for its Answer.
func (t *tracked) begin(l store.Locked, event draft.Event) outcome {
	verdict := l.Verdict()
	o := t.apply(l, event)
	o.verdict = verdict
	if !o.answered && t.OwesAnswer() {
		if t.pending == nil {
			t.pending = &answer{given: make(chan struct{})}
		}
		o.pending = t.pending
	}
	return o
}

// wait does the rest of begin, with no lock held.
func (o outcome) wait(ctx context.Context) error {
	if err := o.awaitAnswer(ctx); err != nil {
		return err
	} else if err := o.verdict.Await(ctx); err != nil || o.pending == nil {
		return err
	}
	// An earlier change may have had its verdict while this one was being summed.
	return o.pending.verdict.Await(ctx)
}

func (o outcome) awaitAnswer(ctx context.Context) error {
	if o.sum == nil && o.pending == nil {
		return o.err
	}
	defer request.Follow(ctx, &o.tracked.progress)()
	if o.sum != nil {
		o.tracked.finishSum(o.sum)
	}
	if o.pending == nil {
		return o.err
	}
	select {
	case <-o.pending.given:
		return errors.Join(o.err, o.pending.err)
	case <-ctx.Done():
		return failure.Interrupted(ctx, "it is not published yet")
	}
}

// run applies an event, releases the lock, and returns the Answer.
func (t *tracked) run(ctx context.Context, l store.Locked, event draft.Event) error {
	o := t.begin(l, event)
	l.Unlock()
	return o.wait(ctx)
}

// applyNow applies an event, and leaves any sum to the background.
func (t *tracked) applyNow(l store.Locked, event draft.Event) error {
	o := t.apply(l, event)
	if o.sum != nil && !t.writers.store.Background.Go(func() { t.finishSum(o.sum) }) {
		o.sum.close()
	}
	return o.err
}

// runInBackground is run for an event that no program waits for.
func (t *tracked) runInBackground(l store.Locked, event draft.Event) {
	defer l.Unlock()
	t.report(l, t.applyNow(l, event))
}

func (t *tracked) report(l store.Locked, err error) {
	if s := t.writers.store; err != nil && s.Background.Context().Err() == nil {
		s.Log.Error().Msg(failure.At(l.Path, err).Text)
	}
	l.Dir.Space.Send()
}

func (s *sum) close() {
	s.cancel()
	unix.Close(s.FD)
}

// finishSum belongs to the service and not to a call: whoever else waits for
// the file must not depend on how long this caller does.
func (t *tracked) finishSum(s *sum) {
	defer s.close()
	err := t.writers.store.Prepare(s.ctx, &s.Content, &t.progress)
	l := t.lock()
	defer l.Unlock()
	if t.summing == s && s.ctx.Err() == nil {
		t.summing = nil
		awaited := t.pending != nil
		if err := t.applyNow(l, storeIfUnchanged(l, &s.Content, err)); !awaited {
			t.report(l, err)
		}
	}
}
