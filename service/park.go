package service

import (
	"errors"
	"time"
)

const (
	// A publish may end thousands of waits. They are taken up maxTurns at a
	// time, and one that is slow gives up its turn after turnTime.
	maxTurns = 64
	turnTime = 100 * time.Millisecond
)

// errParked unwinds a request that faces a long wait, and has done nothing yet.
var errParked = errors.New("the request is parked")

// park sleeps in a new goroutine, whose stack is a quarter of what answering a
// request takes, and then starts the request over.
func (s *session) park() {
	if s.parked.sleep() != nil {
		s.close()
		return
	}
	turns := s.svc.turns
	turns <- struct{}{}
	s.turn = time.AfterFunc(turnTime, func() { <-turns })
	s.run()
}

func (s *session) endTurn() {
	if s.turn != nil && s.turn.Stop() {
		<-s.svc.turns
	}
	s.turn = nil
}

func (s *session) unpark() {
	if s.parked != nil {
		s.parked.end()
		s.parked = nil
	}
}
