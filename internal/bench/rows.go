package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	rangedFileSize = gib
)

// Row is a kind of work.
type Row struct {
	Name string
	// what is a format for the count and the size.
	what  string
	count int
	size  int64

	run, raw func(*round) float64
	// env is given to the programs that use DYAD.
	env []string
	// oursOnly marks what LLNL's DYAD cannot do.
	oursOnly bool

	nodes, readers int
}

// Rows lists the kinds of work.
func Rows() []Row {
	const (
		fetching   = "Fetch and read %d × %s"
		publishing = "Write and publish %d × %s"
		frames     = "Molecular dynamics, %d frames of %s"
	)
	return []Row{
		{Name: "fetch-4k", what: fetching, count: 2000, size: 4 * kib, run: fetch, raw: rawFetch},
		{Name: "fetch-1m", what: fetching, count: 500, size: mib, run: fetch, raw: rawFetch},
		{Name: "fetch-28m", what: fetching, count: 32, size: 28 * mib, run: fetch, raw: rawFetch},
		{Name: "fetch-1g", what: fetching, count: 1, size: gib, run: fetch, raw: rawFetch},
		{Name: "publish-sync", what: publishing, count: 2000, size: 4 * kib, run: publish, raw: rawFetch},
		{Name: "publish-async", what: publishing + ", asynchronously", count: 2000, size: 4 * kib, run: publish, raw: rawFetch,
			env: []string{"DYAD_ASYNC_PUBLISH=1"}},
		{Name: "handoff", what: "Write to a waiting reader, %d × %s", count: 2000, size: 4 * kib, run: handOff, raw: rawFetch},
		{Name: "range-4k", what: "Read %d ranges of %s", count: 2000, size: 4 * kib, run: ranges, raw: rawRanges, oursOnly: true},
		{Name: "range-64k", what: "Read %d ranges of %s", count: 2000, size: 64 * kib, run: ranges, raw: rawRanges, oursOnly: true},
		{Name: "broadcast", what: "Broadcast %d × %s", count: 8, size: 28 * mib, run: fetch, raw: rawFetch},
		{Name: "md-644k", what: frames, count: 128, size: 644 * kib, run: streamFrames, raw: rawFrames},
		{Name: "md-28m", what: frames, count: 128, size: 28*mib + mib/2, run: streamFrames, raw: rawFrames},
		{Name: "reopen", what: "Open a cached copy %d times (%s)", count: 200_000, size: 4 * kib, run: reopen, raw: rawReopen,
			env: []string{"DYAD_IMMUTABLE=1"}, oursOnly: true},
	}
}

// family is the first word of the name.
func (r Row) family() string {
	word, _, _ := strings.Cut(r.Name, "-")
	return word
}

func (r Row) title() string {
	title := fmt.Sprintf(r.what, r.count, formatSize(r.size))
	switch {
	case r.readers > 1:
		return fmt.Sprintf("%s, %d readers", title, r.readers)
	case r.family() == "broadcast":
		return fmt.Sprintf("%s to %d nodes", title, r.nodes-1)
	case r.nodes > 2:
		return fmt.Sprintf("%s, %d pairs", title, r.nodes/2)
	}
	return title
}

func formatSize(size int64) string {
	switch {
	case size >= gib:
		return fmt.Sprintf("%g GiB", float64(size)/gib)
	case size >= mib:
		return fmt.Sprintf("%g MiB", float64(size)/mib)
	}
	return fmt.Sprintf("%g KiB", float64(size)/kib)
}

// RowNames lists the names of Rows.
func RowNames() (names []string) {
	for _, row := range Rows() {
		names = append(names, row.Name)
	}
	return names
}

func (o Options) selectRows() (rows []Row, err error) {
	for _, name := range o.Rows {
		if !slices.ContainsFunc(Rows(), func(r Row) bool { return name == r.Name || name == r.family() }) {
			return nil, fmt.Errorf("there is no row %q: choose from %s", name, strings.Join(RowNames(), ", "))
		}
	}
	for _, row := range Rows() {
		if len(o.Rows) > 0 && !slices.Contains(o.Rows, row.Name) && !slices.Contains(o.Rows, row.family()) {
			continue
		}
		row.count, row.nodes = cmp.Or(o.Count, row.count), 2
		readers := []int{1}
		switch row.family() {
		case "fetch":
			readers = o.Readers
		case "broadcast":
			row.nodes = min(1+o.Consumers, max(2, cmp.Or(o.Ranks, 1+o.Consumers)))
		case "md":
			row.nodes = 2 * o.Pairs
		}
		for _, row.readers = range readers {
			rows = append(rows, row)
		}
	}
	return rows, nil
}
