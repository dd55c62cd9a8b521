package trace

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"dyad/internal/text"
)

const maxRows, maxWaits = 40, 5

func longestOf(bars []*bar, limit int) []*bar {
	sorted := slices.SortedStableFunc(slices.Values(bars), func(a, b *bar) int { return cmp.Compare(b.Length, a.Length) })
	return sorted[:min(len(sorted), limit)]
}

// spent is, for each kind, how many events a track has, and for how many ticks at least one went on.
func (k *track) spent() (counts, ticks [kinds]int64) {
	var reached [kinds]int64
	for _, b := range k.bars {
		counts[b.Kind]++
		ticks[b.Kind] += max(0, b.end-max(b.start, reached[b.Kind]))
		reached[b.Kind] = max(reached[b.Kind], b.end)
	}
	return counts, ticks
}

// WriteSummary says where the time went: a table by node and program, and the longest waits.
func (t *Timeline) WriteSummary(w io.Writer) error {
	l, events, used := t.layout(), 0, [kinds]bool{}
	var waits []*bar
	for _, k := range l.tracks {
		for _, b := range k.bars {
			if events, used[b.Kind] = events+1, true; b.Kind == Wait {
				waits = append(waits, b)
			}
		}
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if events == 0 {
		fmt.Fprintln(table, "Nothing has happened yet.")
		return table.Flush()
	}
	fmt.Fprintf(table, "%s on %s in %s\n\n", text.Count(events, "event"), text.Count(len(t.Nodes), "node"), ticksInWords(l.length))
	row := func(node, program string, cell func(Kind) string) {
		cells := []string{node, program}
		for kind := range kinds {
			if used[kind] {
				cells = append(cells, cell(kind))
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row("NODE", "PROGRAM", func(kind Kind) string { return strings.ToUpper(kind.String()) })
	for _, k := range l.tracks[:min(len(l.tracks), maxRows)] {
		counts, ticks := k.spent()
		row(l.nodeOf(k), k.label(), func(kind Kind) string {
			if counts[kind] == 0 {
				return "-"
			}
			return fmt.Sprintf("%s (%d)", ticksInWords(ticks[kind]), counts[kind])
		})
	}
	if len(l.tracks) > maxRows {
		fmt.Fprintf(table, "and %d more, which the file has\n", len(l.tracks)-maxRows)
	}
	if len(waits) > 0 {
		fmt.Fprintln(table, "\nLONGEST WAITS\tNODE\tPROGRAM\tFOR\tENDED BY")
	}
	for _, b := range longestOf(waits, maxWaits) {
		ending := cmp.Or(text.Name(b.Note), "-")
		if from := b.releasedBy; from != nil {
			ending = from.track.label() + " on node " + l.nodeOf(from.track)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", ticksInWords(b.end-b.start), l.nodeOf(b.track), b.track.label(), cmp.Or(text.Name(b.Name), "."), ending)
	}
	return table.Flush()
}
