package store

// Every node's ledger has the rules of `dyad keep`. So they hold from the start
// of a service, and any node can put them back in a catalog that has lost them.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"dyad/catalog"
	"dyad/internal/failure"
	"dyad/internal/mirror"
)

const (
	rulePrefix      = "rule\x00"
	departurePrefix = "departure\x00"
)

// Keeper hears of what bears on the rules. Locks of names may be held, so it only takes note.
type Keeper interface {
	RulesChanged()
	// Changed and Rebuilt pass on what a mirror reports, once the ledger has followed.
	Changed(*Space, *mirror.Change)
	Rebuilt(*Space)
	// Leaving says that a program here is about to remove or rename a file or a tree.
	Leaving(sp *Space, name string)
	// IsUnsaved reports whether a file of this node's has yet to reach a destination. unheard says that Changed may be still to come.
	IsUnsaved(sp *Space, name string, unheard bool) bool
}

type rules struct {
	mu sync.Mutex
	// all has those that have ended too, lest another ledger bring them back.
	all    map[mirror.RuleID]mirror.Rule
	active atomic.Pointer[[]mirror.Rule]
}

func ruleKey(id mirror.RuleID) string {
	return rulePrefix + id.Namespace + "\x00" + id.Name + "\x00" + strconv.FormatBool(id.Replicates)
}

func (s *Store) loadRules() {
	s.rules.all = map[mirror.RuleID]mirror.Rule{}
	for _, note := range s.ledger.Notes(rulePrefix) {
		_ = mirror.ParseBatch([]byte(note), func(e mirror.Entry) { s.rules.all[e.Rule().RuleID] = e.Rule() })
	}
	s.rules.listActive()
}

func (x *rules) listActive() {
	active := slices.DeleteFunc(slices.Collect(maps.Values(x.all)), func(r mirror.Rule) bool { return !r.Active() })
	slices.SortFunc(active, func(a, b mirror.Rule) int { return cmp.Compare(ruleKey(a.RuleID), ruleKey(b.RuleID)) })
	x.active.Store(&active)
}

// Rules returns those that hold, in order. The caller must not change them.
func (s *Store) Rules() []mirror.Rule { return *s.rules.active.Load() }

// IsKept reports whether a rule covers a name.
func (s *Store) IsKept(namespace, name string) bool {
	return slices.ContainsFunc(s.Rules(), func(r mirror.Rule) bool { return r.Covers(namespace, name) })
}

// Home is the namespace whose log has the rules.
func (s *Store) Home() *Space { return s.Find(catalog.DefaultNamespace) }

// SetRule has the log take a rule, or its end. It gives EEXIST for one that overlaps another.
func (s *Store) SetRule(ctx context.Context, r mirror.Rule) error {
	s.rules.mu.Lock()
	r.Serial = s.NewVersion(s.rules.all[r.RuleID].Serial)
	s.rules.mu.Unlock()
	home := s.Home()
	home.Queue(r.Entry(r.Serial))
	if err := home.Commit(ctx, false); err != nil {
		return err
	} else if home.Refusal(r.Serial) != 0 {
		return failure.Plain(unix.EEXIST)
	}
	return nil
}

// learnRules takes over the rules of the log that are newer than the ledger's.
func (s *Store) learnRules(logged ...mirror.Rule) {
	s.changeRules(func() {
		for _, r := range logged {
			if r.Serial > s.rules.all[r.RuleID].Serial {
				s.recordRule(r)
			}
		}
	})
}

func (s *Store) changeRules(change func()) {
	s.rules.mu.Lock()
	change()
	s.rules.listActive()
	s.rules.mu.Unlock()
	s.Keeper.RulesChanged()
}

func (s *Store) recordRule(r mirror.Rule) {
	s.rules.all[r.RuleID] = r
	if err := s.ledger.SetNote(ruleKey(r.RuleID), string(new(r.Entry(1)).Append(mirror.StartBatch(nil, s.Node)))); err != nil {
		s.Log.Error().Err(err).Msg("cannot record a rule")
	}
}

// ruleRefused ends here a rule that was put back, and that the log has no room for any more.
func (s *Store) ruleRefused(r mirror.Rule) {
	s.changeRules(func() {
		if s.rules.all[r.RuleID] == r {
			s.recordRule(mirror.Rule{RuleID: r.RuleID, Serial: r.Serial})
		}
	})
}

// replayRules is the part of Rebuilt that concerns rules. Those that have ended go first, to make room.
func (sp *Space) replayRules() {
	s, logged := sp.store, sp.Rules()
	s.learnRules(logged...)
	s.rules.mu.Lock()
	defer s.rules.mu.Unlock()
	missing := maps.Clone(s.rules.all)
	for _, r := range logged {
		if r.Serial >= missing[r.RuleID].Serial {
			delete(missing, r.RuleID)
		}
	}
	for _, active := range []bool{false, true} {
		for _, r := range missing {
			if r.Active() == active {
				e := r.Entry(s.NewVersion(0))
				e.Flags |= mirror.Replayed
				sp.Queue(e)
			}
		}
	}
}

// Departure is a removal or a rename that a destination has yet to follow.
type Departure struct {
	// Before exceeds the versions that it is meant for.
	Before uint64
	// Moves is how many renames the log had had, and Owner the file's node.
	Moves int
	Owner string
}

func (sp *Space) departurePrefix() string { return departurePrefix + sp.Namespace + "\x00" }

// NoteDeparture keeps one in the ledger, or with the zero Departure drops it.
func (sp *Space) NoteDeparture(name string, d Departure) {
	note := ""
	if d.Before != 0 {
		note = fmt.Sprintf("%d %d %q", d.Before, d.Moves, d.Owner)
	}
	if err := sp.store.ledger.SetNote(sp.departurePrefix()+name, note); err != nil {
		sp.Log.Error().Err(err).Msg("cannot record a change")
	}
}

// Departures returns what NoteDeparture has kept, by name.
func (sp *Space) Departures() map[string]Departure {
	all := map[string]Departure{}
	for key, note := range sp.store.ledger.Notes(sp.departurePrefix()) {
		var d Departure
		if _, err := fmt.Sscanf(note, "%d %d %q", &d.Before, &d.Moves, &d.Owner); err == nil {
			all[strings.TrimPrefix(key, sp.departurePrefix())] = d
		}
	}
	return all
}

// IsWithdrawing reports whether this node has removed a version that the mirror still shows.
func (sp *Space) IsWithdrawing(e mirror.Entry) bool {
	return slices.ContainsFunc(sp.DirsWith(e.Name), func(d *Dir) bool {
		l := d.File(e.Name).Lock()
		defer l.Unlock()
		return sp.Withdraws(l.Record(), e)
	})
}

// AwaitChanges returns once the mirror shows what became of this node's removals and renames so far.
func (sp *Space) AwaitChanges(ctx context.Context) error {
	// A request is queued under this lock, just after the Keeper has heard of it.
	sp.requests.mu.Lock()
	queued := sp.Queued()
	sp.requests.mu.Unlock()
	return sp.Confirm(ctx, queued)
}
