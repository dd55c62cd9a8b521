package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dyad/client"
	"dyad/internal/text"
)

// listed is a row of `dyad ls`.
type listed struct {
	Name    string    `json:"name"`
	Type    string    `json:"type"`
	Size    int64     `json:"size"`
	Mode    string    `json:"mode"`
	Mtime   time.Time `json:"mtime"`
	Owner   string    `json:"owner,omitempty"`
	Version uint64    `json:"version,omitempty,string"`

	permissions fs.FileMode
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls [PATH]", Short: "List what is published in a directory, by default the managed one", Args: cobra.MaximumNArgs(1)}
	long := cmd.Flags().BoolP("long", "l", false, "show each name's mode, owner, size and time")
	asJSON := cmd.Flags().Bool("json", false, `print {"entries": [...]}`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		n, err := connect(cmd.Context())
		if err != nil {
			return err
		}
		path := n.consumerDir()
		if len(args) > 0 {
			if path, err = n.resolveListed(args[0]); err != nil {
				return err
			}
		} else if path == "" {
			return errors.New("the service was started without a directory: set DYAD_PATH_CONSUMER")
		}
		rows, err := n.list(cmd.Context(), path, *long || *asJSON)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(map[string][]listed{"entries": rows})
		}
		return printListing(rows, *long)
	}
	return cmd
}

// resolveListed follows a link only if its target is here. Like ls, the command
// otherwise shows the link itself.
func (n *node) resolveListed(typed string) (string, error) {
	path, err := n.absolute(typed, n.consumerDir())
	if err != nil {
		return "", err
	}
	_, unreachable := os.Stat(path)
	return n.resolve(path, n.consumerDir(), unreachable == nil)
}

func printJSON(value any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(value)
}

func (n *node) list(ctx context.Context, path string, described bool) ([]listed, error) {
	top, err := n.Describe(ctx, path)
	if err != nil {
		return nil, explain(path, err)
	} else if !top.IsDir() {
		return []listed{rowOf(top)}, nil
	}
	rows := []listed{}
	if described {
		infos, err := n.DescribePublished(ctx, path)
		for _, info := range infos {
			rows = append(rows, rowOf(info))
		}
		return rows, explain(path, err)
	}
	names, err := n.Published(ctx, path)
	for _, name := range names {
		rows = append(rows, listed{Name: name})
	}
	return rows, explain(path, err)
}

func rowOf(info client.Info) listed {
	permissions := info.Mode().Perm()
	row := listed{info.Name(), "file", info.Size(), fmt.Sprintf("%04o", uint32(permissions)), info.ModTime(),
		info.Owner(), info.Version(), permissions}
	switch info.Mode().Type() {
	case fs.ModeDir:
		row.Type, row.Size, row.Owner = "directory", 0, ""
	case fs.ModeSymlink:
		row.Type = "link"
	}
	return row
}

func printListing(rows []listed, long bool) error {
	out, terminal := bufio.NewWriter(os.Stdout), term.IsTerminal(unix.Stdout)
	ownerWidth, sizeWidth := 1, 1
	for _, row := range rows {
		ownerWidth, sizeWidth = max(ownerWidth, len(row.Owner)), max(sizeWidth, len(strconv.FormatInt(row.Size, 10)))
	}
	for _, row := range rows {
		if long {
			fmt.Fprintf(out, "%s%s %-*s %*d %s ", strings.Replace(row.Type[:1], "f", "-", 1), row.permissions.String()[1:],
				ownerWidth, row.Owner, sizeWidth, row.Size, row.Mtime.Format(time.DateTime))
		}
		// A script that reads the plain list gets the very names, as from ls.
		if terminal || long {
			row.Name = text.Name(row.Name)
		}
		fmt.Fprintln(out, row.Name)
	}
	return out.Flush()
}
