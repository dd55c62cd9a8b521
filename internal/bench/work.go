package bench

// Each function here does one round of a row and returns its seconds. Node 0
// produces and the others consume, except for frames, which go in pairs.

func publish(r *round) float64 { return r.race(r.files(0, "write", 1)) }

func readEverywhere(r *round) float64 {
	var readers []job
	for node := 1; node < r.nodes; node++ {
		readers = append(readers, r.files(node, "read", r.readers))
	}
	return r.race(readers...)
}

func fetch(r *round) float64 {
	publish(r)
	return readEverywhere(r)
}

func rawFetch(r *round) float64 { return writeAndCopy(r) + readEverywhere(r) }

// writeAndCopy times only the copying.
func writeAndCopy(r *round) float64 {
	publish(r)
	var copies []job
	for node := 1; node < r.nodes; node++ {
		copies = append(copies, r.wire(0, node, "copy", r.path(node), r.count))
	}
	return r.race(copies...)
}

func handOff(r *round) float64 { return r.race(r.files(1, "answer", 1), r.files(0, "ask", 1)) }

func writeRangedFile(r *round) {
	r.race(r.preloaded(0, "write", r.path(0), 1, r.fileSize, 1))
}

func ranges(r *round) float64 {
	writeRangedFile(r)
	return r.race(r.program(1, "ranges", r.path(1), r.count, r.size, r.fileSize))
}

func rawRanges(r *round) float64 {
	writeRangedFile(r)
	return r.race(r.wire(0, 1, "ranges", r.count, r.size, r.fileSize))
}

// frameJobs returns a job for each pair, on its producer (side 0) or consumer (1).
func frameJobs(r *round, side int, action string) (jobs []job) {
	for node := side; node < r.nodes; node += 2 {
		jobs = append(jobs, r.preloaded(node, action, r.pairPath(node), r.count, r.size, 1))
	}
	return jobs
}

// streamFrames lets each consumer read a frame while the next is written.
func streamFrames(r *round) float64 {
	return r.race(append(frameJobs(r, 1, "read"), frameJobs(r, 0, "write")...)...)
}

// rawFrames has nothing to tell it that a frame is whole, so it writes, copies
// and reads one after the other.
func rawFrames(r *round) float64 {
	writing := r.race(frameJobs(r, 0, "write")...)
	var copies []job
	for node := 0; node < r.nodes; node += 2 {
		copies = append(copies, r.wireFrom(r.pairPath(node), node, node+1, "copy", r.pairPath(node+1), r.count))
	}
	return writing + r.race(copies...) + r.race(frameJobs(r, 1, "read")...)
}

func reopen(r *round) float64 {
	r.passOneFile(r.path)
	return r.race(r.files(1, "reopen", 1))
}

func rawReopen(r *round) float64 {
	r.race(r.preloaded(1, "write", r.path(1), 1, r.size, 1))
	return r.race(r.files(1, "reopen", 1))
}
