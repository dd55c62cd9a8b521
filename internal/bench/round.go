package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

// round is one run of a row's work, or of its raw counterpart, in directories
// of its own. After a failure its methods do nothing.
type round struct {
	Row
	ctx   context.Context
	group *group
	name  string
	// managed says that DYAD moves the files.
	managed bool
	servers []*process
	err     error
}

// inRound returns the seconds that work reports.
func (g *group) inRound(ctx context.Context, row Row, name string, managed bool, work func(*round) float64) (float64, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &round{Row: row, ctx: ctx, group: g, name: filepath.Base(g.dir) + "-" + name, managed: managed}
	for node := range g.nodes {
		r.must(g.job(node, "mkdir", "-p", r.pairPath(node), r.warmPath(node)))
	}
	if managed && g.Catalog == Flux {
		r.must(g.job(0, "flux", "kvs", "namespace", "create", r.name))
		defer func() { _ = g.tidy(g.job(0, "flux", "kvs", "namespace", "remove", r.name)) }()
	}
	if managed {
		r.passOneFile(r.warmPath) // so that the nodes have met
	}
	r.warmMemory()
	seconds := work(r)
	for _, server := range r.servers {
		if r.err != nil {
			cancel()
		}
		_, err := server.finish()
		r.fail(err)
	}
	for node := range g.nodes {
		r.must(g.job(node, "rm", "-rf", r.path(node)))
	}
	return seconds, r.err
}

// warmMemory writes and removes as much as the round will. A virtual machine takes
// several times as long over pages that have lain unused, which would fall on
// whichever round comes after a pause.
func (r *round) warmMemory() {
	size := max(int64(r.count)*r.size, r.fileSize)
	if size < 256*mib || r.family() == "reopen" {
		return
	}
	scratch := func(node int) string { return r.group.nodeDir(node) + "/scratch" }
	for node := range r.nodes {
		r.must(r.group.job(node, "dd", "if=/dev/zero", "of="+scratch(node), "bs=1M", fmt.Sprint("count=", size/mib), "status=none"))
	}
	for node := range r.nodes {
		r.must(r.group.job(node, "rm", scratch(node)))
	}
}

func (r *round) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *round) must(j job) {
	if r.err == nil {
		_, r.err = j.run(r.ctx)
	}
}

func (r *round) path(node int) string {
	if r.managed {
		return filepath.Join(r.group.managedDir(node), r.name)
	}
	return filepath.Join(r.group.nodeDir(node), r.name)
}

func (r *round) pairPath(node int) string { return fmt.Sprint(r.path(node), "/pair", node/2) }
func (r *round) warmPath(node int) string { return r.path(node) + "/warm" }

// passOneFile writes a small file on node 0 and reads it on the others.
func (r *round) passOneFile(dir func(node int) string) {
	r.race(r.preloaded(0, "write", dir(0), 1, 4*kib, 1))
	for node := 1; node < r.nodes; node++ {
		r.race(r.preloaded(node, "read", dir(node), 1, 4*kib, 1))
	}
}

// program is one of the timed programs.
func (r *round) program(node int, name string, args ...any) job {
	j := r.group.job(node, filepath.Join(r.group.options.Prefix, "libexec/dyad/bench-"+name))
	for _, arg := range args {
		j.args = append(j.args, fmt.Sprint(arg))
	}
	if r.unnumbered {
		j.args = append(j.args, "--unnumbered")
	}
	if r.managed {
		dir := r.group.managedDir(node)
		j = j.with("DYAD_PATH_PRODUCER="+dir, "DYAD_PATH_CONSUMER="+dir, "DYAD_KVS_NAMESPACE="+r.name).with(r.env...)
	}
	return j
}

// preloaded is the program that writes and reads files in order.
func (r *round) preloaded(node int, args ...any) job { return r.ordinary(node, "files", args...) }

// ordinary is a program that knows nothing of DYAD.
func (r *round) ordinary(node int, name string, args ...any) job {
	j := r.program(node, name, args...)
	if r.managed {
		j = j.with("LD_PRELOAD=" + filepath.Join(r.group.prefix(), "lib/libdyad_wrapper.so"))
	}
	return j
}

// files acts on the row's files.
func (r *round) files(node int, action string, processes int) job {
	return r.preloaded(node, action, r.path(node), r.count, r.size, processes)
}

func (r *round) wire(from, to int, action string, args ...any) job {
	return r.wireFrom(r.path(from), from, to, action, args...)
}

// wireFrom starts a server of dir on one node, and returns its client on another.
func (r *round) wireFrom(dir string, from, to int, action string, args ...any) job {
	host, port := r.group.nodes[from].host, ""
	if server := r.start(r.program(from, "wire", "serve", host, dir)); server != nil {
		r.servers, port = append(r.servers, server), server.greeting
	}
	return r.program(to, "wire", append([]any{action, host, port}, args...)...)
}

func (r *round) start(j job) (started *process) {
	if r.err == nil {
		started, r.err = j.start(r.ctx)
	}
	return started
}

// race lets timed programs start together, and returns the seconds of the slowest.
func (r *round) race(jobs ...job) float64 { return r.raceWith(nil, jobs...) }

// raceWith is race, joined by programs that have started already.
func (r *round) raceWith(racers []*process, jobs ...job) (slowest float64) {
	for _, j := range jobs {
		j.gated = true
		if started := r.start(j); started != nil {
			racers = append(racers, started)
		}
	}
	type outcome struct {
		seconds float64
		err     error
	}
	start := time.Now()
	outcomes := make(chan outcome)
	for _, racer := range racers {
		go func() {
			output, err := racer.finish()
			var seconds float64
			if _, scanErr := fmt.Sscan(lastLine(output), &seconds); err == nil && scanErr != nil {
				err = errors.New("a timed program printed no time")
			}
			outcomes <- outcome{seconds, err}
		}()
	}
	for range racers {
		if r.err != nil {
			for _, racer := range racers {
				racer.cancel() // it may wait for the one that failed
			}
		}
		result := <-outcomes
		slowest = max(slowest, result.seconds)
		r.fail(result.err)
	}
	if r.wallClock {
		return time.Since(start).Seconds()
	}
	return slowest
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }
