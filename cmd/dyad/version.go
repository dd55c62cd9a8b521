package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"dyad/internal/settings"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Show the version and what is built in", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		modes, catalogs, missing := []string{settings.TCP}, []string{"embedded"}, []string{}
		for _, part := range [][2]string{{"ucx", settings.UCX}, {"margo", settings.Margo}, {"flux", settings.FluxRPC}} {
			if built(part[0]) {
				modes = append(modes, part[1])
			} else {
				missing = append(missing, part[0])
			}
		}
		if built("flux") {
			catalogs = append(catalogs, "flux")
		}
		if *asJSON {
			return printJSON(map[string]any{"version": settings.Version, "modes": modes, "catalogs": catalogs})
		}
		fmt.Printf("dyad %s\nmodes: %s\ncatalogs: %s\n", settings.Version, strings.Join(modes, ", "), strings.Join(catalogs, ", "))
		if len(missing) > 0 {
			fmt.Printf("not built: %s\n", strings.Join(missing, ", "))
		}
		return nil
	}
	return cmd
}

func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Short:  "Write the manual pages",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o777); err != nil {
				return err
			}
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "DYAD " + settings.Version, Manual: "DYAD"}, args[0])
		},
	}
}
