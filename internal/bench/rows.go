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
)

// Row is a kind of work.
type Row struct {
	Name string
	// what is a format for the count and the size.
	what  string
	count int
	size  int64
	// fileSize is that of the one file, in the rows that read parts of it.
	fileSize int64
	// writeRate, if not zero, paces the writer of a latency row, in bytes a second.
	writeRate int64
	// unnumbered gives the files names that form no series.
	unnumbered bool
	// wallClock times a race from outside. With more programs than cores, one may
	// end before another has started its own clock.
	wallClock bool

	run, raw func(*round) float64
	// env is given to the programs that use DYAD.
	env []string
	// rawManaged says that the raw work uses DYAD too.
	rawManaged bool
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
		reading    = "Read %d × %s, unnumbered, "
		toDevice   = "Read %d × %s into a GPU (raw: into host memory)"
		closing    = "From close to a waiting reader, %d × %s"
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
		{Name: "range-4k", what: "Read %d ranges of %s", count: 2000, size: 4 * kib, fileSize: gib, run: ranges, raw: rawRanges, oursOnly: true},
		{Name: "range-64k", what: "Read %d ranges of %s", count: 2000, size: 64 * kib, fileSize: gib, run: ranges, raw: rawRanges, oursOnly: true},
		{Name: "device-64k", what: toDevice, count: 2000, size: 64 * kib, fileSize: gib,
			run: readInto("device"), raw: readInto("host"), rawManaged: true, oursOnly: true},
		{Name: "device-1g", what: toDevice, count: 1, size: gib, fileSize: gib,
			run: readInto("device"), raw: readInto("host"), rawManaged: true, oursOnly: true},
		{Name: "broadcast", what: "Broadcast %d × %s", count: 8, size: 28 * mib, run: fetch, raw: rawFetch},
		{Name: "md-644k", what: frames, count: 128, size: 644 * kib, run: streamFrames, raw: rawFrames},
		{Name: "md-28m", what: frames, count: 128, size: 28*mib + mib/2, run: streamFrames, raw: rawFrames},
		{Name: "reopen", what: "Open a cached copy %d times (%s)", count: 200_000, size: 4 * kib, run: reopen, raw: rawReopen,
			env: []string{"DYAD_IMMUTABLE=1"}, oursOnly: true},
		{Name: "unnumbered-write", what: publishing + ", unnumbered", count: 2000, size: 4 * kib, unnumbered: true, run: publish, raw: rawFetch},
		{Name: "unnumbered-read", what: reading + "as written", count: 2000, size: 4 * kib, unnumbered: true, run: fetch, raw: rawFetch},
		{Name: "unnumbered-listed", what: reading + "as listed", count: 2000, size: 4 * kib, unnumbered: true,
			run: publishAndVisit("listed"), raw: copyAndVisit("listed"), oursOnly: true},
		{Name: "unnumbered-shuffled", what: reading + "shuffled", count: 2000, size: 4 * kib, unnumbered: true,
			run: publishAndVisit("shuffled"), raw: copyAndVisit("shuffled")},
		{Name: "unnumbered-1m", what: reading + "as written", count: 500, size: mib, unnumbered: true, run: fetch, raw: rawFetch},
		{Name: "unnumbered-28m", what: reading + "as written", count: 32, size: 28 * mib, unnumbered: true, run: fetch, raw: rawFetch},
		{Name: "absent", what: "Stat %d absent names among files of %s", count: 2000, size: 4 * kib, unnumbered: true,
			run: publishAndVisit("absent"), raw: rawFetch, oursOnly: true},
		{Name: "peek", what: "Open a large file and read %d × %s of it", count: 100, size: 4 * kib, fileSize: gib, unnumbered: true,
			run: peek, raw: rawRanges},
		{Name: "latency-4k", what: closing, count: 100, size: 4 * kib, unnumbered: true, run: latency, raw: latency},
		{Name: "latency-1m", what: closing, count: 100, size: mib, unnumbered: true, run: latency, raw: latency},
		{Name: "latency-1g", what: closing + " at 250 MB/s", count: 1, size: gib, writeRate: 250e6, unnumbered: true, run: latency, raw: latency},
		{Name: "stream-line", what: "From write to a streaming reader, %d × %s", count: 100, size: kib / 8, unnumbered: true,
			run: grow("lines"), raw: rawLines, env: []string{"DYAD_STREAM=*"}, oursOnly: true},
		{Name: "stream-work", what: "Write and read a stream of %d × %s, each with 40 ms of work", count: 100, size: mib, unnumbered: true,
			run: grow("work"), raw: grow("work"), env: []string{"DYAD_STREAM=*"}, oursOnly: true},
		{Name: "appends", what: "Append %d × %s, with a reader that keeps up", count: 100, size: 10*mib + mib/4, unnumbered: true,
			run: grow("appends"), raw: grow("appends"), oursOnly: true},
		{Name: "origin", what: "Read %d × %s from the origin", count: 2000, size: 4 * kib, unnumbered: true,
			run: readOrigin, raw: rawFetch, oursOnly: true},
		{Name: "group", what: "Publish and read %d × %s in each pair", count: 500, size: 4 * kib, unnumbered: true, wallClock: true,
			run: streamFrames, raw: rawFrames},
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
	case r.family() == "group":
		return fmt.Sprintf("%s of %d nodes", title, r.nodes)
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
		case "group":
			row.nodes = min(o.Nodes, max(2, cmp.Or(o.Ranks, o.Nodes)/2*2))
		}
		for _, row.readers = range readers {
			rows = append(rows, row)
		}
	}
	return rows, nil
}
