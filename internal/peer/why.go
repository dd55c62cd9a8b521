package peer

import (
	"context"
	"maps"
	"slices"

	"dyad/internal/local"
	"dyad/internal/request"
)

// maxExplained bounds the names that one status explains.
const maxExplained = 2000

// Inquiry is the question of Explain.
type Inquiry struct {
	Questions []local.Question `json:"questions"`
	// Silent lists the nodes that are not worth asking.
	Silent []string `json:"silent,omitempty"`
}

// explainWaits has one node put the group's word in place of what each waiter knows by itself.
func (r *Router) explainWaits(ctx context.Context, rows []local.NodeStatus) {
	var explainer string
	var silent []string
	waits := map[local.Question][]*local.Pending{}
	for _, row := range rows {
		if !row.Reachable {
			silent = append(silent, row.Name)
		}
		for i, w := range row.Waiting {
			if row.Waiting[i].Question = nil; w.Question != nil && (len(waits) < maxExplained || waits[*w.Question] != nil) {
				explainer, waits[*w.Question] = row.Name, append(waits[*w.Question], &row.Waiting[i])
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	for questions := range Batches(slices.Collect(maps.Keys(waits)), local.Question.Size) {
		answers, _ := Ask[[]local.Reason](ctx, r, []string{explainer}, Explain, Inquiry{questions, silent})
		for i, reason := range answers[0][:min(len(answers[0]), len(questions))] {
			for _, w := range waits[questions[i]] {
				w.Reason = reason.Or(w.Reason)
			}
		}
	}
}

// TracePage is a trace.Source.
func (r *Router) TracePage(ctx context.Context, node string, number int64) (page []byte, err error) {
	r.askAll(ctx, []string{node}, Request{Op: Trace, Offset: number, ID: request.ID(ctx)}, func(_ int, answer Answer, failure error) {
		page, err = answer.Text, failure
	})
	request.Advance(ctx)
	return page, err
}
