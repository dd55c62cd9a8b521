package request

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestALimitEndsAContextWhetherOrNotAnyoneWaits(t *testing.T) {
	stopped := errors.New("stopped")
	for _, waits := range []bool{false, true} {
		for want, finish := range map[error]func(end context.CancelFunc, stop context.CancelCauseFunc){
			context.DeadlineExceeded: func(context.CancelFunc, context.CancelCauseFunc) { time.Sleep(time.Minute) },
			context.Canceled:         func(end context.CancelFunc, _ context.CancelCauseFunc) { end() },
			stopped:                  func(_ context.CancelFunc, stop context.CancelCauseFunc) { stop(stopped) },
		} {
			synctest.Test(t, func(t *testing.T) {
				parent, stop := context.WithCancelCause(t.Context())
				defer stop(nil)
				parent, _ = New(parent, 7, 0)
				ctx, end := WithLimit(parent, time.Minute)
				defer end()
				if waits {
					var cancel context.CancelFunc
					ctx, cancel = context.WithCancel(ctx)
					defer cancel()
				}
				if time.Sleep(time.Second); ctx.Err() != nil || ID(ctx) != 7 {
					t.Fatalf("before its end: %v, in call %d", ctx.Err(), ID(ctx))
				}
				finish(end, stop)
				if synctest.Wait(); !errors.Is(context.Cause(ctx), want) {
					t.Fatalf("waits %v: got %v, want %v", waits, context.Cause(ctx), want)
				}
				<-ctx.Done()
			})
		}
	}
}
