package service

import (
	"fmt"
	"maps"
	"slices"

	"dyad/internal/mirror"
)

func (sp *space) eventPrefix() string { return "event\x00" + sp.Namespace + "\x00" }

// event queues a task's or a seal's entry, once the ledger has it.
func (sp *space) event(e mirror.Entry) error {
	batch := e.Append(mirror.StartBatch(nil, sp.Node))
	if err := sp.svc.ledger.SetNote(fmt.Sprintf("%s%016x", sp.eventPrefix(), e.Version), string(batch)); err != nil {
		return err
	}
	sp.Queue(e)
	return nil
}

// replayEvents is the part of Rebuilt that concerns tasks and seals.
func (sp *space) replayEvents(sent uint64, removed bool) {
	notes := sp.svc.ledger.Notes(sp.eventPrefix())
	for _, key := range slices.Sorted(maps.Keys(notes)) {
		_ = mirror.ParseBatch([]byte(notes[key]), func(e mirror.Entry) {
			switch {
			case e.Version > sent || sp.HasEvent(e.Version):
			case removed:
				_ = sp.svc.ledger.SetNote(key, "")
			default:
				sp.Queue(e)
			}
		})
	}
}

func (c call) seal(t target) error {
	err := c.space.event(mirror.Entry{Name: t.name, Item: mirror.Item{Kind: mirror.Seal, Version: c.svc.nextVersion(0)}})
	if err != nil {
		return err
	}
	return c.space.commit(false)
}
