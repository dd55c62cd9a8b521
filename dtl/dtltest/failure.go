package dtltest

import (
	"errors"
	"strings"
	"testing"

	"dyad/dtl"

	"golang.org/x/sync/errgroup"
)

// eachFault runs a case with a peer that dies and with one that freezes.
func (s *suite) eachFault(t *testing.T, stages []string, run func(t *testing.T, stage string, fail func(*process))) {
	if s.brief {
		stages = stages[len(stages)-1:]
	}
	for _, stage := range stages {
		t.Run("Dies"+stage, func(t *testing.T) { run(t, stage, (*process).kill) })
		t.Run("Freezes"+stage, func(t *testing.T) { run(t, stage, (*process).freeze) })
	}
}

// recovers allows for errors on connections that broke during a fault, for a
// peer that had to change its address, and for a short Timeout on a loaded machine.
func recovers(t *testing.T, consumer dtl.Transport, peer interface{ Addr() string }) {
	t.Helper()
	eventually(t, func() error {
		var group errgroup.Group
		crowd(&group, consumer, peer.Addr(), 4, 2, 7)
		err := group.Wait()
		if err != nil {
			t.Logf("not yet recovered: %v", err)
		}
		return err
	})
}

func (s *suite) ownerFails(t *testing.T) {
	server := newServer(t, s.path)
	healthy := s.open(t, server.handle, 3*shortTimeout)
	consumer := s.open(t, nil, shortTimeout)
	stages := []string{"BeforeContact", "WhileIdle", "InHandler", "AtFirstPiece", "MidStream"}
	s.eachFault(t, stages, func(t *testing.T, stage string, fail func(*process)) {
		owner := s.spawn(t, role{Timeout: shortTimeout})
		o := order{Length: large}
		var before hook
		if stage != "BeforeContact" {
			recovers(t, consumer, owner)
		}
		switch stage {
		case "BeforeContact", "WhileIdle":
			fail(owner)
		case "InHandler":
			o.Action = hold
		case "AtFirstPiece":
			before = once(0, func() error { fail(owner); return nil })
		case "MidStream":
			before = once(6*mib, func() error { fail(owner); return nil })
		}
		result := background(func() error { return fetch(consumer, owner.addr, o, before) })
		if stage == "InHandler" {
			await(t, "the Handler", owner.reports)
			fail(owner)
		}
		recovers(t, consumer, healthy)
		if await(t, "the fetch", result) == nil {
			t.Fatal("the fetch outlived its owner")
		}
		if !owner.killed {
			// What the owner still sends must land in no other fetch.
			result := background(func() error { return fetch(consumer, healthy.Addr(), order{Offset: 1, Length: large}, nil) })
			owner.thaw()
			if stage == "InHandler" {
				owner.release()
			}
			recovers(t, consumer, owner)
			_ = await(t, "the other fetch", result)
		}
		eventually(t, func() error { return released(consumer) })
	})
}

func (s *suite) consumerFails(t *testing.T) {
	server := newServer(t, s.path)
	owner := s.open(t, server.handle, shortTimeout)
	healthy := s.open(t, nil, 3*shortTimeout)
	stages := []string{"InHandlerOfSmall", "InHandlerOfLarge", "MidStream"}
	s.eachFault(t, stages, func(t *testing.T, stage string, fail func(*process)) {
		r := role{Timeout: 3 * shortTimeout, Owner: owner.Addr(), Order: order{Action: hold, Offset: 3, Length: large}}
		switch stage {
		case "InHandlerOfSmall":
			r.Order.Length = 60 * kib
		case "MidStream":
			r.Order.Action, r.Pause = answer, true
		}
		consumer := s.spawn(t, r)
		if r.Pause {
			if report := await(t, "the stream", consumer.reports); report != "pausing" {
				t.Fatalf("the consumer reports %q", report)
			}
			consumer.awaitFrozen()
			fail(consumer)
		} else {
			await(t, "the Handler", server.held)
			fail(consumer)
			server.release <- struct{}{}
		}
		eventually(t, server.settled)
		recovers(t, healthy, owner)
		if !consumer.killed {
			// The owner's buffers now hold other bytes. Taking them ends the peer.
			consumer.thaw()
			if report := await(t, "the result", consumer.reports); !strings.HasPrefix(report, "fetched:") {
				t.Fatalf("the consumer reports %q", report)
			}
		}
		eventually(t, func() error { return released(owner) })
	})
}

// killedAtFullSpeed kills a peer while bytes are on their way in both
// directions. Some libraries abort the process that survives.
func (s *suite) killedAtFullSpeed(t *testing.T) {
	server := newServer(t, s.path)
	survivor := s.open(t, server.handle, shortTimeout)
	var fetches errgroup.Group
	for round := range int64(6) {
		// It may have had to change its address.
		eventually(t, func() error { return fetch(survivor, survivor.Addr(), order{}, nil) })
		accepted := server.accepted.Load()
		peer := s.spawn(t, role{Timeout: longTimeout, Owner: survivor.Addr(), Order: order{Length: large}, Repeat: true})
		eventually(t, func() error {
			if server.accepted.Load() == accepted {
				return errors.New("the peer has not called")
			}
			return fetch(survivor, peer.addr, order{}, nil)
		})
		dying := make(chan struct{}, 1)
		fetches.Go(func() error {
			defer close(dying)
			_ = fetch(survivor, peer.addr, order{Length: large}, once(round*mib, func() error { dying <- struct{}{}; return nil }))
			return nil
		})
		await(t, "the stream", dying)
		peer.kill()
	}
	_ = await(t, "the fetches", background(fetches.Wait))
	eventually(t, server.settled)
	other := s.open(t, nil, shortTimeout)
	eventually(t, func() error { return fetch(other, survivor.Addr(), order{Length: 9 * mib}, nil) })
}
