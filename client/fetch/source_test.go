package fetch

import (
	"testing"
	"testing/synctest"
	"time"

	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
)

func TestOnlyTheSameNodesBytesProlongAWaitForItsSlots(t *testing.T) {
	for sender, want := range map[string]time.Duration{"other": GiveUpTime, "owner": time.Minute + GiveUpTime} {
		synctest.Test(t, func(t *testing.T) {
			c := &Consumer{Fetcher: &Fetcher{Router: new(peer.Router), Counters: new(Counters)}}
			queued, sending := c.sourcesOf(mirror.Entry{Owner: "owner"}, new(request.Progress)), c.sourcesOf(mirror.Entry{Owner: sender}, new(request.Progress))
			done := make(chan struct{})
			go func() {
				defer close(done)
				for range 60 {
					time.Sleep(time.Second)
					sending.received(1)
				}
			}()
			began := time.Now()
			err := queued.queue(t.Context(), c.peer("owner"), make(chan struct{}))
			if waited := time.Since(began); err == nil || waited.Round(time.Second) != want {
				t.Errorf("while %s sends, the wait took %v: %v", sender, waited, err)
			}
			<-done
		})
	}
}
