package bench

import "path/filepath"

// These rounds, like those of work.go, return their seconds. They give a cache
// nothing to guess from: names without numbers, any order, and pauses.

func visit(r *round, way string, size int64) float64 {
	return r.race(r.ordinary(1, "visit", way, r.path(1), r.count, size))
}

func publishAndVisit(way string) func(*round) float64 {
	return func(r *round) float64 {
		publish(r)
		return visit(r, way, r.size)
	}
}

func copyAndVisit(way string) func(*round) float64 {
	return func(r *round) float64 { return writeAndCopy(r) + visit(r, way, r.size) }
}

func peek(r *round) float64 {
	writeRangedFile(r)
	return visit(r, "peek", r.fileSize)
}

// latency is its own raw counterpart: without DYAD, the writer sends each file.
func latency(r *round) float64 { return writeAndRead(r, "latency", r.size) }

// rawLines is the hand-off of a small file, since a line has no raw counterpart of its own.
func rawLines(r *round) float64 { return writeAndRead(r, "latency", 4*kib) }

func grow(way string) func(*round) float64 {
	return func(r *round) float64 { return writeAndRead(r, "grow", r.size, way) }
}

// writeAndRead runs the two sides of a program that talk to each other.
func writeAndRead(r *round, program string, size int64, first ...any) float64 {
	host, carrier := r.group.nodes[0].host, "raw"
	if r.managed {
		carrier = "dyad"
	}
	writer := r.start(r.ordinary(0, program, append(first, "write", host, r.writeRate, r.path(0), r.count, size, carrier)...))
	if writer == nil {
		return 0
	}
	return r.raceWith([]*process{writer}, r.ordinary(1, program, append(first, "read", host, writer.greeting, r.path(1), r.count, size, carrier)...))
}

// readOrigin keeps the origin on the reader's node, since Dir need not be shared.
func readOrigin(r *round) float64 {
	origin := filepath.Join(r.group.nodeDir(1), "origin-"+r.name)
	files := filepath.Join(origin, r.name)
	r.must(r.group.job(1, "mkdir", "-p", files))
	r.race(r.program(1, "files", "write", files, r.count, r.size, 1))
	seconds := r.race(r.files(1, "read", 1).with("DYAD_PATH_ORIGIN=" + origin))
	r.must(r.group.job(1, "rm", "-rf", origin))
	return seconds
}
