package trust

import (
	"sync"
	"time"

	"github.com/rs/zerolog"
)

const linesPerSecond = 20

// sampler limits a log to linesPerSecond. zerolog's BurstSampler reads the wall
// clock, and stays silent for as long as that has been set back.
type sampler struct {
	mu    sync.Mutex
	since time.Time
	lines int
}

func (s *sampler) Sample(zerolog.Level) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.since) >= time.Second {
		s.since, s.lines = time.Now(), 0
	}
	s.lines++
	return s.lines <= linesPerSecond
}
