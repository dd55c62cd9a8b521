package request

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestTheTimeoutCountsFromTheLastProgress(t *testing.T) {
	const timeout = 10 * time.Second
	for name, work := range map[string]func(context.Context){
		"nothing": func(context.Context) {},
		"a transfer that moves": func(ctx context.Context) {
			var p Progress
			defer Follow(ctx, &p)()
			for range 30 {
				time.Sleep(time.Second)
				p.Mark()
			}
		},
		"parts of a tree": func(ctx context.Context) {
			for range 30 {
				time.Sleep(time.Second)
				Advance(ctx)
			}
		},
		"a program that does not read": func(ctx context.Context) {
			defer Pause(ctx)()
			time.Sleep(time.Minute)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, end := New(t.Context(), 7, timeout)
			defer end()
			work(ctx)
			stuck := time.Now()
			if left, limited := Left(ctx); left != timeout || !limited || ID(ctx) != 7 {
				t.Errorf("after %s, call %d has %v left", name, ID(ctx), left)
			}
			<-ctx.Done()
			if took := time.Since(stuck); took != timeout+Grace || !errors.Is(context.Cause(ctx), Timeout(timeout)) {
				t.Errorf("after %s, it ended in %v: %v", name, took, context.Cause(ctx))
			}
		})
	}
}

func TestWithoutATimeoutOnlyTheParentEndsACall(t *testing.T) {
	ctx, end := New(t.Context(), 7, 0)
	end()
	if _, limited := Left(ctx); limited || ctx.Err() != nil || ID(ctx) != 7 || ID(t.Context()) != 0 {
		t.Errorf("limited: %v, ended: %v", limited, ctx.Err())
	}
}
