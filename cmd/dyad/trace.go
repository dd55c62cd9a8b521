package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

func traceCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "trace [FILE...]",
		Short: "Write the group's timeline for Perfetto or as a picture, and say where the time went",
		Long: `Gathers what the services have recorded since ` + "`dyad start --trace`" + `: each write, publish,
wait and transfer. A FILE that ends in .svg gets a picture, and any other the JSON that
Perfetto opens. Both have an arrow from each close to the opens that it released.`,
		Example: `  dyad trace job.json job.svg`,
		RunE: func(cmd *cobra.Command, files []string) error {
			n, err := connect(cmd.Context())
			if err != nil {
				return err
			}
			timeline, err := n.Trace(cmd.Context())
			if err != nil {
				return err
			}
			for _, line := range timeline.Gaps() {
				warn("%s", line)
			}
			for _, path := range files {
				write := timeline.WriteJSON
				if strings.EqualFold(filepath.Ext(path), ".svg") {
					write = timeline.WriteSVG
				}
				file, err := os.Create(path)
				if err != nil {
					return err
				} else if err := cmp.Or(write(file), file.Close()); err != nil {
					return err
				}
			}
			return timeline.WriteSummary(os.Stdout)
		},
	}
}
