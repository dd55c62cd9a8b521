// Command runner is "go test" for make. It prints what "go test" would, and
// then every skipped test with its reason. With CI=true, a skip fails the run
// unless its reason is listed in skips.go.
//
// The list of skips is also appended to the file that DYAD_TEST_SKIPS names.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "runner:", err)
		os.Exit(1)
	}
}

// run takes a whole "go test -json" command line.
func run(args []string, out io.Writer) error {
	if len(args) == 0 {
		return errors.New("usage: runner go test -json [ARG...]")
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	r := newReport(out)
	r.read(events)
	err = cmd.Wait()
	fmt.Fprintf(out, "%d tests passed, %d failed, %d skipped\n%s", r.ended["pass"], r.ended["fail"], r.ended["skip"], r.skips)
	if os.Getenv("CI") == "true" {
		err = errors.Join(err, r.skips.unexcused())
	}
	if path := os.Getenv("DYAD_TEST_SKIPS"); path != "" {
		err = errors.Join(err, appendTo(path, r.skips.String()))
	}
	return err
}

func appendTo(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
