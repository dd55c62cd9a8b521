package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"dyad/internal/text"
)

func whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why PATH...",
		Short: "Say what state a name is in, and what would end a wait for it",
		Long: `Asks every node about a name: who is writing it and since when, whether its writer was
killed, whether it was written without DYAD or in another namespace, whether a close
spelling is published, and how many of its directory's writers have finished.`,
		Example: `  dyad why /dev/shm/job/frame.dat`,
		Args:    cobra.MinimumNArgs(1),
	}
	asJSON := cmd.Flags().Bool("json", false, `print {"cause": ..., "node": ..., "text": ...} for each`)
	cmd.RunE = eachPath(func(ctx context.Context, n *node, path string) error {
		path, err := n.absolute(path, n.consumerDir())
		if err != nil {
			return err
		}
		reason, err := n.Why(ctx, path)
		if err != nil {
			return explain(path, err)
		} else if *asJSON {
			return printJSON(reason)
		}
		_, err = fmt.Printf("%s: %s\n", text.Name(path), reason.Text)
		return err
	})
	return cmd
}
