package proc

import (
	"os"
	"strings"
)

// maxCommand bounds what Command returns.
const maxCommand = 100

// Name returns the short name of a process's program, or "" if it cannot be seen.
func Name(pid int) string {
	name, _ := os.ReadFile(procPath(pid, "comm"))
	return strings.TrimSuffix(string(name), "\n")
}

// Command returns the start of a process's command line, or else its Name.
func Command(pid int) string {
	line, _ := readUnlessExecing(pid, "cmdline")
	command := strings.ReplaceAll(strings.TrimRight(string(line), "\x00"), "\x00", " ")
	if command == "" {
		return Name(pid)
	} else if len(command) > maxCommand {
		return strings.ToValidUTF8(command[:maxCommand], "") + "..."
	}
	return command
}
