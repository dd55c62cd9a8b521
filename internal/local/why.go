package local

import "dyad/internal/text"

// Question is a name to be explained.
type Question struct {
	Namespace string     `json:"namespace"`
	Name      text.Exact `json:"name"`
	// Seal says that the wait is for the seal of that directory.
	Seal bool `json:"seal,omitempty"`
}

// Size is about what it takes in a request.
func (q Question) Size() int { return len(q.Namespace) + len(q.Name) }

// Reason is the answer to WHY.
type Reason struct {
	Cause Cause `json:"cause"`
	// Node is where to look, if there is one such.
	Node string `json:"node,omitempty"`
	// Text is a sentence, which also says what would end a wait.
	Text string `json:"text"`
}

// Cause names the state of a name, for programs.
type Cause string

// The causes, which docs/seeing.md describes.
const (
	CausePublished  Cause = "published"
	CauseOrigin     Cause = "origin"
	CauseWriting    Cause = "writing"
	CauseHeld       Cause = "held"
	CauseUnfinished Cause = "unfinished"
	CauseChanged    Cause = "changed"
	CauseBlocked    Cause = "blocked"
	CauseUntracked  Cause = "untracked"
	CauseNamespace  Cause = "namespace"
	CauseSpelling   Cause = "spelling"
	CauseTasks      Cause = "tasks"
	CauseTaskFailed Cause = "task_failed"
	CauseSealed     Cause = "sealed"
	CauseUnsealed   Cause = "unsealed"
	CauseSilent     Cause = "silent"
	CauseAbsent     Cause = "absent"
)

// Or returns the text, unless it tells a wait nothing: the name may have been published just now.
func (r Reason) Or(known string) string {
	if r.Cause == "" || r.Cause == CausePublished || r.Cause == CauseBlocked {
		return known
	}
	return r.Text
}
