package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// explainMisuse makes every mistyped command line end in one line that says
// where to look.
func explainMisuse(root *cobra.Command) {
	root.SetFlagErrorFunc(pointToHelp)
	for _, cmd := range root.Commands() {
		if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error { return pointToHelp(cmd, check(cmd, args)) }
		}
	}
	root.SuggestionsMinimumDistance = 2
	root.Args = cobra.ArbitraryArgs
	root.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return root.Help()
		}
		if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
			return fmt.Errorf("unknown command %q: did you mean `dyad %s`?", args[0], similar[0])
		}
		return pointToHelp(root, fmt.Errorf("unknown command %q", args[0]))
	}
}

func pointToHelp(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: see `%s --help`", err, cmd.CommandPath())
}
