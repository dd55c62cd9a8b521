package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	loopback = "127.0.0.1"
	// tidyTimeout bounds each step of cleaning up, which goes on after Ctrl-C.
	tidyTimeout = 20 * time.Second
)

type node struct {
	rank string
	env  []string
	// host is where other nodes reach this one.
	host string
}

// group is a set of nodes that run one setup.
type group struct {
	Setup
	options Options
	// dir is made on each node.
	dir   string
	nodes []node
	// undo holds the steps of closing, the first one last.
	undo []func() error
}

func startGroup(ctx context.Context, options Options, setup Setup, size int) (_ *group, err error) {
	g := &group{Setup: setup, options: options}
	if g.dir, err = os.MkdirTemp(options.Dir, "dyad-bench"); err != nil {
		return nil, err
	}
	g.undo = append(g.undo, func() error { return os.RemoveAll(g.dir) })
	switch {
	case setup.Catalog == Embedded:
		err = g.placeHere(size)
	case options.Ranks == 0:
		err = g.placeOnNewInstance(ctx, size)
	default:
		err = g.placeOnRanks(ctx, size)
	}
	for index := 0; index < size && err == nil; index++ {
		err = g.startService(ctx, index)
	}
	if err != nil {
		_ = g.close()
		return nil, err
	}
	return g, nil
}

func (g *group) close() (err error) {
	for _, step := range slices.Backward(g.undo) {
		err = errors.Join(err, step())
	}
	if g.Peer != "" {
		return nil // how LLNL's DYAD ends does not spoil its figures
	}
	return err
}

func (g *group) prefix() string              { return cmp.Or(g.Peer, g.options.Prefix) }
func (g *group) nodeDir(index int) string    { return fmt.Sprint(g.dir, "/node", index) }
func (g *group) managedDir(index int) string { return g.nodeDir(index) + "/managed" }

// here is a command on this machine.
func (g *group) here(args ...string) job {
	j := job{args: args, dir: g.dir, timeout: g.options.Timeout}
	if g.Peer == "" {
		return j
	}
	j = j.with("DYAD_DTL_MODE=" + strings.ToUpper(g.Mode))
	if g.options.Ranks == 0 {
		j = j.with("UCX_NET_DEVICES=lo", "FI_TCP_IFACE=lo") // as this DYAD does by itself
	}
	return j
}

func (g *group) job(index int, args ...string) job {
	j := g.here(args...).with(g.nodes[index].env...)
	j.rank = g.nodes[index].rank
	return j
}

func (g *group) tidy(j job) error {
	j.timeout = tidyTimeout
	_, err := j.run(context.Background())
	return err
}

func (g *group) later(j job) { g.undo = append(g.undo, func() error { return g.tidy(j) }) }

// socketDir is short enough for sockets, which the user's directory may not be.
func (g *group) socketDir() (string, error) {
	dir, err := os.MkdirTemp("/tmp", "dyad-bench")
	if err == nil {
		g.undo = append(g.undo, func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

func (g *group) placeHere(size int) error {
	dir, err := g.socketDir()
	for index := range size {
		g.nodes = append(g.nodes, node{host: loopback, env: []string{
			"-u", "FLUX_URI", "DYAD_STATE_DIR=" + dir, fmt.Sprint("DYAD_NODE=bench", index),
		}})
	}
	return err
}

// placeOnNewInstance leaves rank 0 to the KVS, so that no node is favoured.
func (g *group) placeOnNewInstance(ctx context.Context, size int) error {
	dir, err := g.socketDir()
	if err != nil {
		return err
	}
	// The instance ends with its input, so it cannot outlive this process.
	j := g.here("flux", "start", fmt.Sprint("--test-size=", size+1), "--test-rundir="+dir, "sh", "-c", "echo; exec cat")
	j.timeout = 0
	lifetime, end := context.WithCancel(context.Background())
	starting, cancel := context.WithTimeout(ctx, g.options.Timeout)
	defer cancel()
	started := context.AfterFunc(starting, end)
	instance, err := j.start(lifetime)
	if started(); err != nil {
		end()
		return err
	}
	g.undo = append(g.undo, func() error {
		defer end()
		defer time.AfterFunc(tidyTimeout, end).Stop()
		_, err := instance.finish()
		return err
	})
	for index := range size {
		g.nodes = append(g.nodes, node{host: loopback, env: []string{fmt.Sprintf("FLUX_URI=local://%s/local-%d", dir, index+1)}})
	}
	return nil
}

// placeOnRanks takes the last ranks of the user's instance.
func (g *group) placeOnRanks(ctx context.Context, size int) error {
	if size > g.options.Ranks {
		return fmt.Errorf("this needs %d ranks, and the Flux instance has %d", size, g.options.Ranks)
	}
	oneHost := true
	for index := range size {
		rank := fmt.Sprint(g.options.Ranks - size + index)
		g.nodes = append(g.nodes, node{rank: rank})
		modules, err := g.job(index, "flux", "module", "list").run(ctx)
		if err != nil {
			return err
		}
		if strings.Contains(modules, "\ndyad ") {
			return fmt.Errorf("DYAD already runs on rank %s: run dyad stop first", rank)
		}
		if g.nodes[index].host, err = g.job(index, "uname", "-n").run(ctx); err != nil {
			return err
		}
		oneHost = oneHost && g.nodes[index].host == g.nodes[0].host
		removal := g.job(index, "rm", "-rf", g.dir)
		removal.dir = "/" // another rank on this host may have removed it
		g.later(removal)
	}
	for index := 0; oneHost && index < size; index++ {
		g.nodes[index].host = loopback
	}
	return nil
}

func (g *group) startService(ctx context.Context, index int) error {
	dir, dyad := g.managedDir(index), filepath.Join(g.prefix(), "bin/dyad")
	start := slices.Concat([]string{dyad, "start", "--here", "--mode=" + g.Mode}, g.options.StartFlags, []string{dir})
	stop := []string{dyad, "stop", "--here"}
	if g.Peer != "" {
		start = []string{"flux", "module", "load", filepath.Join(g.Peer, "lib/dyad.so"), "--mode=" + strings.ToUpper(g.Mode), dir}
		stop = []string{"flux", "module", "remove", "dyad"}
	}
	if _, err := g.job(index, "sh", "-c", `umask 077 && mkdir -p "$0"`, dir).run(ctx); err != nil {
		return err
	}
	g.later(g.job(index, stop...))
	_, err := g.job(index, start...).run(ctx)
	return err
}
