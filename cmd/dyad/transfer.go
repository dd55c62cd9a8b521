package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// eachPath makes a command that goes on to the next path after a failure.
func eachPath(do func(ctx context.Context, s *session, path string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, paths []string) error {
		s, err := connect(cmd.Context())
		if err != nil {
			return err
		}
		var failed error
		for _, path := range paths {
			if err := do(cmd.Context(), s, path); errors.Is(err, local.ErrNoService) || errors.Is(err, unix.ESHUTDOWN) {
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
		RunE: eachPath(func(ctx context.Context, s *session, path string) error {
			path, err := s.resolve(path, s.producerDir(), false)
			if err != nil {
				return err
			}
			return s.withProgress(ctx, "publishing", local.Request{Op: local.OpPublish, Flags: local.Tree, Path: path})
		}),
	}
}

func fetchCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "fetch PATH...",
		Short: "Fetch files or whole trees, waiting for a name that is not published yet",
		Args:  cobra.MinimumNArgs(1),
		RunE: eachPath(func(ctx context.Context, s *session, path string) error {
			path, err := s.resolve(path, s.consumerDir(), false)
			if err != nil {
				return err
			}
			return s.withProgress(ctx, "fetching", local.Request{Op: local.OpFetch, Flags: local.Tree, Path: path})
		}),
	}
}

func sealCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "seal DIR",
		Short: "Say that a directory is complete, which ends the waits for names that it lacks",
		Args:  cobra.ExactArgs(1),
		RunE: eachPath(func(ctx context.Context, s *session, path string) error {
			path, err := s.resolve(path, s.producerDir(), true)
			if err != nil {
				return err
			}
			if info, err := os.Stat(path); err == nil && !info.IsDir() {
				return fmt.Errorf("%s: %w", path, unix.ENOTDIR)
			}
			_, err = s.ask(ctx, local.Request{Op: local.OpSeal, Path: path}, nil)
			return err
		}),
	}
}

// withProgress shows a bar on a terminal, once a request has taken a moment.
func (s *session) withProgress(ctx context.Context, doing string, req local.Request) error {
	var bar *progressbar.ProgressBar
	_, err := s.ask(ctx, req, func(frame local.Reply) error {
		p, err := local.ParseProgress(frame.Payload)
		if bar == nil && p.Files < p.AllFiles && term.IsTerminal(unix.Stderr) {
			bar = progressbar.NewOptions64(max(p.AllBytes, 1), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
				progressbar.OptionUseIECUnits(true), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(50*time.Millisecond))
		}
		if bar != nil {
			bar.Describe(fmt.Sprintf("%s %d/%d", doing, p.Files, p.AllFiles))
			_ = bar.Set64(p.Bytes)
		}
		return err
	})
	if bar != nil {
		_ = bar.Finish()
	}
	return err
}

func catCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cat PATH", Short: "Print a file, or a range of its bytes, without fetching it", Args: cobra.ExactArgs(1)}
	offset := cmd.Flags().String("offset", "0", "the first byte, as a `SIZE` such as 4096 or 2G")
	length := cmd.Flags().String("length", "", "how many bytes, as a `SIZE` (default: to the end)")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		req := local.Request{Op: local.OpRead, B: math.MaxInt64}
		if req.A, err = settings.Size(*offset); err != nil {
			return fmt.Errorf("--offset: %w", err)
		}
		if cmd.Flags().Changed("length") {
			if req.B, err = settings.Size(*length); err != nil {
				return fmt.Errorf("--length: %w", err)
			}
		}
		return eachPath(func(ctx context.Context, s *session, path string) (err error) {
			if req.Path, err = s.resolve(path, s.consumerDir(), true); err != nil {
				return err
			}
			return s.cat(ctx, req)
		})(cmd, args)
	}
	return cmd
}

// cat cannot take back what it has printed, so it fails if the read starts over.
func (s *session) cat(ctx context.Context, req local.Request) error {
	var printed int64
	replaced := fmt.Errorf("%s: it was replaced, or the service restarted, while it was being read: read it again", req.Path)
	done, err := s.ask(ctx, req, func(frame local.Reply) error {
		if frame.Value != printed {
			return replaced
		}
		n, err := os.Stdout.Write(frame.Payload)
		printed += int64(n)
		return err
	})
	if err == nil && done.Value != printed {
		return replaced
	}
	return err
}
