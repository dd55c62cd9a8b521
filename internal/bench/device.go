package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
)

// readInto reads ranges into "device" or "host" memory.
func readInto(memory string) func(*round) float64 {
	return func(r *round) float64 {
		writeRangedFile(r)
		return r.race(r.program(1, "device", memory, r.path(1), r.count, r.size, r.fileSize))
	}
}

// withoutUnusable drops the rows that need a GPU if the reading node has none that
// works, and returns why. If the user named such a row, that is an error.
func (o Options) withoutUnusable(ctx context.Context, rows []Row) (usable []Row, leftOut string, err error) {
	needsGPU := func(r Row) bool { return r.family() == "device" }
	if !slices.ContainsFunc(rows, needsGPU) {
		return rows, "", nil
	}
	check := job{args: []string{filepath.Join(o.Prefix, "libexec/dyad/device-check")}, timeout: o.Timeout}
	if o.Ranks > 0 && slices.Contains(o.Catalogs, Flux) {
		check.rank = strconv.Itoa(o.Ranks - 1)
	}
	if _, err = check.run(ctx); err == nil {
		return rows, "", nil
	} else if len(o.Rows) > 0 {
		return nil, "", fmt.Errorf("the device rows need a GPU: %w", err)
	}
	return slices.DeleteFunc(rows, needsGPU), fmt.Sprintf("The device rows are left out: %v", err), nil
}
