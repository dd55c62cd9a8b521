package request

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkEndsOnceItHasGoneUnwanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unwanted, began := errors.New("unwanted"), time.Now()
		ctx, stop := WhileWanted(t.Context(), func() bool { return time.Since(began) <= time.Minute }, unwanted)
		defer stop()
		<-ctx.Done()
		if lasted := time.Since(began); lasted != time.Minute+Linger || !errors.Is(context.Cause(ctx), unwanted) {
			t.Errorf("it ended after %v with %v", lasted, context.Cause(ctx))
		}
	})
}

// Those who want the work were paused too, and have had no time to say so.
func TestWorkOutlastsAPauseOfItsProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		paused := false
		ctx, stop := WhileWanted(t.Context(), func() bool {
			if paused {
				return true
			}
			paused = true
			time.Sleep(10 * Linger)
			return false
		}, errors.New("unwanted"))
		defer stop()
		if time.Sleep(time.Minute); ctx.Err() != nil {
			t.Error(context.Cause(ctx))
		}
	})
}
