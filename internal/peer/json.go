package peer

// The requests from KeptReport on carry JSON in Name, and so do their answers.

import (
	"context"
	"encoding/json"
	"errors"
	"iter"

	"dyad/dtl"
	"dyad/internal/request"
)

// Ask sends such a request to each of nodes, all at once, and returns their answers and failures.
func Ask[A any](ctx context.Context, r *Router, nodes []string, op Op, question any) ([]A, []error) {
	answers, errs := make([]A, len(nodes)), make([]error, len(nodes))
	body, _ := json.Marshal(question)
	r.askAll(ctx, nodes, Request{Op: op, Name: string(body), ID: request.ID(ctx)}, func(i int, answer Answer, err error) {
		if errs[i] = err; answer.Status == Failed {
			errs[i] = Refusal{answer}
		} else if err == nil {
			errs[i] = json.Unmarshal(answer.Text, &answers[i])
		}
	})
	return answers, errs
}

// IsRefusal reports whether a node has answered with an error of its own.
func IsRefusal(err error) bool { return errors.As(err, new(Refusal)) }

// Answerer answers one kind of such requests.
type Answerer func(ctx context.Context, question string) ([]byte, error)

// Answering makes an Answerer of a function.
func Answering[Q, A any](answer func(context.Context, Q) (A, error)) Answerer {
	return func(ctx context.Context, body string) ([]byte, error) {
		var question Q
		if err := json.Unmarshal([]byte(body), &question); err != nil {
			return nil, err
		}
		result, err := answer(ctx, question)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
}

// Batches cuts a question's items into runs whose sizes add up to what one request takes.
func Batches[T any](items []T, size func(T) int) iter.Seq[[]T] {
	// A name may grow sixfold in JSON, and perItem allows for the other fields.
	const limit, perItem = dtl.MaxRequest / 8, 16
	return func(yield func([]T) bool) {
		for start, total, i := 0, 0, 0; i < len(items); i++ {
			if total += size(items[i]) + perItem; i+1 < len(items) && total+size(items[i+1]) <= limit {
				continue
			} else if !yield(items[start : i+1]) {
				return
			}
			start, total = i+1, 0
		}
	}
}
