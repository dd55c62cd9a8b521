package main

// This file is for commands of `dyad run` that cannot take the preload.

import (
	"context"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"dyad/client"
)

const (
	ownModule = "dyad"
	// The kernel reads this much of a script, and follows this many #! lines.
	scriptHead, maxInterpreters = 256, 4
)

// prepareIfUnseen fetches the inputs of a command that will not ask for them, or
// says what it will miss. The command's environment must have been exported.
func (n *node) prepareIfUnseen(ctx context.Context, flags runFlags, command string) error {
	if len(flags.fetchedIn) == 0 && (len(flags.out) > 0 || len(n.mounts) > 0) {
		return nil
	}
	path, err := findCommand(command)
	if err != nil {
		return nil
	}
	program, kind := unseenKind(path, 0)
	if kind == "" {
		return nil
	} else if len(flags.fetchedIn) == 0 {
		warn("%s is %s, so it will not see other nodes' files, nor they the ones that it writes: name its directories with --in and --out, or run it in a `dyad mount`", program, kind)
		return nil
	}
	// This connection has the --in directories, and so waits for their seals.
	if n, err = connect(ctx); err != nil {
		return err
	}
	defer n.Close()
	published := make([]int64, len(flags.fetchedIn))
	for i, dir := range flags.fetchedIn {
		err := withProgress(ctx, "fetching", dir, func(ctx context.Context, dir string, show func(client.Progress)) error {
			return n.FetchTree(ctx, dir, func(p client.Progress) {
				published[i] = p.AllFiles
				show(p)
			})
		})
		if err != nil {
			return err
		}
	}
	for i, dir := range flags.fetchedIn {
		if here := countFiles(dir); here < published[i] {
			return fmt.Errorf("%s: only %d of its %d files stay on this node, and %s needs them all, being %s: raise the capacity", dir, here, published[i], program, kind)
		}
	}
	return nil
}

func countFiles(dir string) (count int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			count++
		}
		return nil
	})
	return count
}

// unseenKind says why the program that runs a file cannot take the preload, if it
// cannot and does not talk to the service itself.
func unseenKind(path string, depth int) (program, kind string) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return path, ""
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		if next := interpreter(file); next != "" && depth < maxInterpreters {
			return unseenKind(next, depth+1)
		}
	}
	if changesID(info) {
		return path, "a set-ID program"
	} else if err != nil {
		return path, ""
	}
	return path, imageKind(file)
}

// interpreter returns what a #! line runs, also by way of env.
func interpreter(file *os.File) string {
	head := make([]byte, scriptHead)
	length, _ := file.ReadAt(head, 0)
	line, _, _ := strings.Cut(string(head[:length]), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if !isScript || len(words) == 0 {
		return ""
	}
	named := slices.IndexFunc(words[1:], func(word string) bool { return word[0] != '-' && !strings.Contains(word, "=") })
	if filepath.Base(words[0]) == "env" && named >= 0 {
		if path, err := findCommand(words[1+named]); err == nil {
			return path
		}
	}
	return words[0]
}

func changesID(info fs.FileInfo) bool {
	st, mode := info.Sys().(*syscall.Stat_t), info.Mode()
	return mode&fs.ModeSetuid != 0 && int(st.Uid) != os.Getuid() || mode&fs.ModeSetgid != 0 && int(st.Gid) != os.Getgid()
}

func imageKind(file *os.File) string {
	image, err := elf.NewFile(file)
	if err != nil {
		return ""
	}
	if image.Section(".go.buildinfo") != nil || image.Section(".note.go.buildid") != nil {
		isOwn := func(m *debug.Module) bool { return m.Path == ownModule }
		if build, err := buildinfo.Read(file); err == nil && (isOwn(&build.Main) || slices.ContainsFunc(build.Deps, isOwn)) {
			return ""
		}
		return "a Go program"
	}
	i := slices.IndexFunc(image.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if i < 0 {
		// The loader has a name, and preloads for the program that it is given.
		if names, _ := image.DynString(elf.DT_SONAME); len(names) > 0 {
			return ""
		}
		return "a static program"
	}
	loader, _ := io.ReadAll(io.LimitReader(image.Progs[i].Open(), scriptHead))
	if image.Class != elf.ELFCLASS64 || strings.Contains(string(loader), "musl") {
		return "built for another C library"
	}
	return ""
}
