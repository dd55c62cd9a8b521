package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"dyad/internal/bench"
)

func benchCommand() *cobra.Command {
	var options bench.Options
	var jsonPath, chartPath string
	cmd := &cobra.Command{
		Use:   "bench [flags] [-- FLAGS OF START]",
		Short: "Measure DYAD against a raw TCP copy",
		Long: `Bench starts services of its own, runs an ordinary C program under the preload
library, checks the bytes that it reads, and compares its time with that of a raw
TCP copy in the same run. Inside Flux the nodes are the instance's last ranks, on
which DYAD must not be running; elsewhere they are all on this machine.

The rows are ` + strings.Join(bench.RowNames(), ", ") + `.
The largest, md-28m, needs 7.2 GiB for each pair.`,
		Example: `  dyad bench --rows fetch-4k,handoff --repeat 2
  dyad bench --rows fetch --modes tcp,ucx --readers 1,4 --svg speed.svg -- --direction=push`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected argument %q: choose rows with --rows", args[0])
			}
			options.StartFlags = args
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return runBench(ctx, options, cmd.OutOrStdout(), jsonPath, chartPath)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&options.Rows, "rows", nil, "the rows to run, by name or first word (default all)")
	flags.StringSliceVar(&options.Catalogs, "catalogs", nil, "embedded, flux or both (default flux inside Flux, else all that work here)")
	flags.StringSliceVarP(&options.Modes, "modes", "m", []string{"auto", "tcp"}, "the modes to measure")
	flags.StringArrayVar(&options.Peers, "peer", nil, "also measure LLNL's DYAD, installed under `PREFIX` (repeatable)")
	flags.StringSliceVar(&options.PeerModes, "peer-modes", []string{"ucx", "margo", "flux_rpc"}, "the modes of LLNL's DYAD to measure")
	flags.IntSliceVar(&options.Readers, "readers", []int{1}, "the numbers of reading processes in the fetch rows")
	flags.IntVar(&options.Consumers, "consumers", 3, "the nodes that receive the broadcast")
	flags.IntVar(&options.Pairs, "pairs", 1, "the pairs of producer and consumer in the md rows")
	flags.IntVar(&options.Nodes, "nodes", 8, "the nodes in the group row, of which half publish and half read")
	flags.IntVar(&options.Count, "count", 0, "the number of files in every row, in place of its own")
	flags.IntVar(&options.Repeat, "repeat", 5, "the rounds of each row, of which the best counts")
	flags.StringVar(&options.Dir, "dir", "/dev/shm", "where the files go, on every node")
	flags.DurationVar(&options.Timeout, "timeout", 2*time.Minute, "give up on a step that takes longer")
	flags.StringVar(&jsonPath, "json", "", "write every round's time to `FILE`")
	flags.StringVar(&chartPath, "svg", "", "write a chart to `FILE`")
	return cmd
}

func runBench(ctx context.Context, options bench.Options, out io.Writer, jsonPath, chartPath string) error {
	if err := options.Complete(ctx); err != nil {
		return err
	}
	// A path that cannot be written should fail before the long run, not after.
	for _, path := range []string{jsonPath, chartPath} {
		if err := writeBenchFile(path, os.O_APPEND, func(io.Writer) error { return nil }); err != nil {
			return err
		}
	}
	var erase func()
	options.Progress, erase = benchProgress()
	report, err := bench.Run(ctx, options)
	erase()
	if len(report.Results) == 0 {
		return err
	}
	if failures := report.Failures(); err == nil && failures > 0 {
		err = fmt.Errorf("%d of the measurements failed", failures)
	}
	return errors.Join(err, report.WriteTable(out), writeBenchFile(chartPath, os.O_TRUNC, report.WriteChart),
		writeBenchFile(jsonPath, os.O_TRUNC, func(file io.Writer) error {
			encoder := json.NewEncoder(file)
			encoder.SetIndent("", "  ")
			return encoder.Encode(report)
		}))
}

// writeBenchFile does nothing if path is empty.
func writeBenchFile(path string, flag int, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// benchProgress draws a bar on a terminal, and elsewhere prints a line for each setup.
func benchProgress() (show func(done, total int, what string), erase func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		var last string
		return func(done, total int, what string) {
			if what != last {
				fmt.Fprintf(os.Stderr, "%3d%% %s\n", 100*done/total, what)
			}
			last = what
		}, func() {}
	}
	bar := progressbar.NewOptions(1, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetPredictTime(false))
	return func(done, total int, what string) {
		bar.ChangeMax(total)
		bar.Describe(fmt.Sprintf("%-36s", what))
		_ = bar.Set(done)
	}, func() { _ = bar.Clear() }
}
