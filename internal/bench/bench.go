// Package bench measures DYAD as a user meets it: real services, and an
// ordinary C program under the preload library.
//
// Each row of work runs on each setup, a catalog and a mode, in a group of its
// own. A round first does the row's raw counterpart, a bare TCP copy between
// the same nodes, and then the work itself in a fresh namespace. The report
// compares the best rounds.
package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

// The catalogs.
const (
	Embedded = "embedded"
	Flux     = "flux"
)

// Options say what to measure.
type Options struct {
	// Prefix is the installed tree to measure.
	Prefix string
	// Rows are names from Rows, or their first words. None means all.
	Rows     []string
	Catalogs []string
	Modes    []string
	// StartFlags are passed to "dyad start".
	StartFlags []string
	// Peers are prefixes of LLNL's DYAD, each measured in each of PeerModes.
	Peers     []string
	PeerModes []string

	// Readers lists the numbers of processes that share a fetching row's files.
	Readers []int
	// Consumers is the number of nodes that receive a broadcast.
	Consumers int
	// Pairs is the number of producers, each with its consumer, of frames.
	Pairs int
	// Nodes is the size of the group whose rate is measured. Half of it publishes.
	Nodes int
	// Count, if not zero, replaces each row's number of files.
	Count  int
	Repeat int

	// Dir is where the files go, on every node.
	Dir string
	// Timeout bounds each command.
	Timeout time.Duration
	// Ranks is the size of the Flux instance whose ranks are the nodes. If it
	// is zero, or the catalog is embedded, they are all on this machine.
	Ranks int
	// Progress is told of each round before it starts.
	Progress func(done, total int, what string)
}

// Setup is a DYAD to measure.
type Setup struct {
	Catalog string `json:"catalog"`
	Mode    string `json:"mode"`
	// Peer is the prefix of LLNL's DYAD, or empty for this one.
	Peer string `json:"peer,omitempty"`
}

func (s Setup) label() string {
	if s.Peer != "" {
		return filepath.Base(s.Peer) + " " + s.Mode
	}
	return s.Catalog + " " + s.Mode
}

func (o Options) setups(work Row) (setups []Setup) {
	for _, catalog := range o.Catalogs {
		for _, mode := range o.Modes {
			if mode != "flux_rpc" || catalog == Flux {
				setups = append(setups, Setup{Catalog: catalog, Mode: mode})
			}
		}
	}
	for _, peer := range o.Peers {
		for _, mode := range o.PeerModes {
			if !work.oursOnly {
				setups = append(setups, Setup{Catalog: Flux, Mode: mode, Peer: peer})
			}
		}
	}
	return setups
}

// Run measures. A setup that fails is noted in the report, and the rest go on.
// If ctx ends, the report holds what was measured until then.
func Run(ctx context.Context, options Options) (Report, error) {
	rows, err := options.selectRows()
	if err != nil {
		return Report{}, err
	}
	rows, leftOut, err := options.withoutUnusable(ctx, rows)
	if err != nil {
		return Report{}, err
	}
	done, total := 0, 0
	for _, work := range rows {
		total += len(options.setups(work)) * options.Repeat
	}
	if total == 0 {
		return Report{}, errors.New("none of these modes works with these catalogs")
	}
	report := newReport(options)
	report.LeftOut = leftOut
	for _, work := range rows {
		for _, setup := range options.setups(work) {
			result := Result{Row: work.Name, Work: work.title(), Setup: setup, Count: work.count, Bytes: work.size}
			if work.family() == "group" {
				result.Files = work.count * work.nodes / 2
			}
			err := measure(ctx, options, work, &result, func() {
				options.Progress(done+len(result.Seconds), total, work.Name+", "+setup.label())
			})
			if ctx.Err() != nil {
				return report, ctx.Err()
			}
			if err != nil {
				result.Error = strings.Join(strings.Fields(err.Error()), " ")
			}
			report.add(result)
			done += options.Repeat
		}
	}
	return report, nil
}

func measure(ctx context.Context, options Options, work Row, result *Result, starting func()) (err error) {
	starting()
	g, err := startGroup(ctx, options, result.Setup, work.nodes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.close()) }()
	for number := range options.Repeat {
		starting()
		raw, err := g.inRound(ctx, work, fmt.Sprint("raw", number), work.rawManaged, work.raw)
		if err != nil {
			return fmt.Errorf("the raw copy: %w", err)
		}
		seconds, err := g.inRound(ctx, work, fmt.Sprint("round", number), true, work.run)
		if err != nil {
			return err
		}
		result.RawSeconds, result.Seconds = append(result.RawSeconds, raw), append(result.Seconds, seconds)
	}
	return nil
}
