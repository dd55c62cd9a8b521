package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dyad/client"
	"dyad/internal/settings"
)

// eachPath makes a command that goes on to the next path after a failure.
func eachPath(do func(ctx context.Context, n *node, path string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, paths []string) error {
		n, err := connect(cmd.Context())
		if err != nil {
			return err
		}
		var failed error
		for _, path := range paths {
			if err := do(cmd.Context(), n, path); errors.Is(err, client.ErrNoService) || errors.Is(err, unix.ESHUTDOWN) {
				return err
			} else if err != nil {
				warn("%v", err)
				failed = exitStatus(1)
			}
		}
		return failed
	}
}

func publishCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "publish PATH...",
		Short: "Publish files or whole trees that were written without the preload",
		Args:  cobra.MinimumNArgs(1),
		RunE: eachPath(func(ctx context.Context, n *node, path string) error {
			path, err := n.resolve(path, n.producerDir(), false)
			if err != nil {
				return err
			}
			return withProgress(ctx, "publishing", path, n.PublishTree)
		}),
	}
}

func fetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fetch PATH...",
		Short: "Fetch files or whole trees, waiting for a name that is not published yet",
		Args:  cobra.MinimumNArgs(1),
		RunE: eachPath(func(ctx context.Context, n *node, path string) error {
			path, err := n.resolve(path, n.consumerDir(), false)
			if err != nil {
				return err
			}
			return withProgress(ctx, "fetching", path, n.FetchTree)
		}),
	}
}

func sealCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "seal DIR",
		Short: "Say that a directory is complete, which ends the waits for names that it lacks",
		Args:  cobra.ExactArgs(1),
		RunE: eachPath(func(ctx context.Context, n *node, path string) error {
			path, err := n.resolve(path, n.producerDir(), true)
			if err != nil {
				return err
			}
			if info, err := os.Stat(path); err == nil && !info.IsDir() {
				return fmt.Errorf("%s: %w", path, unix.ENOTDIR)
			}
			return explain(path, n.Seal(ctx, path))
		}),
	}
}

// withProgress shows a bar on a terminal, once a request has taken a moment.
func withProgress(ctx context.Context, doing, path string, move func(context.Context, string, func(client.Progress)) error) error {
	var bar *progressbar.ProgressBar
	err := move(ctx, path, func(p client.Progress) {
		if bar == nil && p.Files < p.AllFiles && term.IsTerminal(unix.Stderr) {
			bar = progressbar.NewOptions64(max(p.AllBytes, 1), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
				progressbar.OptionUseIECUnits(true), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(50*time.Millisecond))
		}
		if bar != nil {
			bar.Describe(fmt.Sprintf("%s %d/%d", doing, p.Files, p.AllFiles))
			_ = bar.Set64(p.Bytes)
		}
	})
	if bar != nil {
		_ = bar.Finish()
	}
	return explain(path, err)
}

func catCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cat PATH", Short: "Print a file, or a range of its bytes, without fetching it", Args: cobra.ExactArgs(1)}
	offset := cmd.Flags().String("offset", "0", "the first byte, as a `SIZE` such as 4096 or 2G")
	length := cmd.Flags().String("length", "", "how many bytes, as a `SIZE` (default: to the end)")
	follow := cmd.Flags().BoolP("follow", "f", false, "print it as it is written and appended to, until its directory is sealed")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		first, count := int64(0), int64(math.MaxInt64)
		if first, err = settings.Size(*offset); err != nil {
			return fmt.Errorf("--offset: %w", err)
		}
		if cmd.Flags().Changed("length") {
			if count, err = settings.Size(*length); err != nil {
				return fmt.Errorf("--length: %w", err)
			}
		}
		return eachPath(func(ctx context.Context, n *node, path string) (err error) {
			// The client follows the links, once it has brought them up to date.
			if path, err = n.absolute(path, n.consumerDir()); err != nil {
				return err
			}
			if *follow {
				return explain(path, n.printGrowing(ctx, path, first, count))
			}
			_, err = n.CopyRange(ctx, os.Stdout, path, first, count)
			return explain(path, err)
		})(cmd, args)
	}
	return cmd
}

func (n *node) printGrowing(ctx context.Context, path string, first, count int64) error {
	stream, err := n.Follow(ctx, path)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err = io.CopyN(io.Discard, stream, first); err == nil {
		_, err = io.CopyN(os.Stdout, stream, count)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
