package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"dyad/internal/local"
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
		s, err := connect(cmd.Context())
		if err != nil {
			return err
		}
		path := s.consumerDir()
		if len(args) > 0 {
			if path, err = s.resolve(args[0], path, true); err != nil {
				return err
			}
		} else if path == "" {
			return errors.New("the service was started without a directory: set DYAD_PATH_CONSUMER")
		}
		rows, err := s.list(cmd.Context(), path, *long || *asJSON)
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

func printJSON(value any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	return out.Encode(value)
}

func (s *session) list(ctx context.Context, path string, described bool) ([]listed, error) {
	top, err := s.describe(ctx, path)
	if err != nil || top.Type != "directory" {
		return []listed{top}, err
	}
	var names []string
	_, err = s.ask(ctx, local.Request{Op: local.OpList, Flags: local.NoWait, Path: path}, func(frame local.Reply) error {
		return local.EachListed(frame.Payload, func(kind byte, name string) {
			if kind != local.Hidden {
				names = append(names, name)
			}
		})
	})
	slices.Sort(names)
	rows := make([]listed, 0, len(names))
	for _, name := range slices.Compact(names) {
		row := listed{Name: name}
		if described && err == nil {
			// It may have been withdrawn since the listing.
			if row, err = s.describe(ctx, path+"/"+name); errors.Is(err, unix.ENOENT) {
				err = nil
				continue
			}
		}
		rows = append(rows, row)
	}
	return rows, err
}

func (s *session) describe(ctx context.Context, path string) (listed, error) {
	reply, err := s.ask(ctx, local.Request{Op: local.OpLocate, Path: path}, nil)
	if err != nil {
		return listed{}, err
	}
	where, err := local.ParseLocation(reply.Payload)
	row := listed{filepath.Base(path), "file", where.Size, fmt.Sprintf("%04o", where.Mode&0o777), time.Unix(0, where.Mtime),
		where.Owner, where.Version, fs.FileMode(where.Mode & 0o777)}
	switch where.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		row.Type, row.Size, row.Owner = "directory", 0, ""
	case unix.S_IFLNK:
		row.Type = "link"
	}
	return row, err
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
		if terminal && strings.ContainsFunc(row.Name, unicode.IsControl) {
			row.Name = strconv.Quote(row.Name)
		}
		fmt.Fprintln(out, row.Name)
	}
	return out.Flush()
}
