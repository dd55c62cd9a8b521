package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// event is a line of "go test -json". Test is empty for the package itself.
type event struct{ Action, Package, Test, Output string }

// report turns events into the output of a plain "go test".
type report struct {
	out io.Writer
	// printed holds the output of the tests that have yet to end, by package and test.
	printed map[string]map[string][]string
	// ended counts tests by the action that ended them.
	ended map[string]int
	skips skips
}

func newReport(out io.Writer) *report {
	return &report{out: out, printed: map[string]map[string][]string{}, ended: map[string]int{}, skips: skips{}}
}

func (r *report) read(events io.Reader) {
	lines := bufio.NewReader(events)
	for {
		line, err := lines.ReadBytes('\n')
		var e event
		if json.Unmarshal(line, &e) == nil {
			r.add(e)
		} else {
			fmt.Fprintf(r.out, "%s", line)
		}
		if err != nil {
			return
		}
	}
}

func (r *report) add(e event) {
	if r.printed[e.Package] == nil {
		r.printed[e.Package] = map[string][]string{}
	}
	printed := r.printed[e.Package]
	switch e.Action {
	case "build-output":
		fmt.Fprint(r.out, e.Output)
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			printed[e.Test] = append(printed[e.Test], e.Output)
		}
	case "pass", "fail", "skip":
		if e.Test == "" {
			r.endPackage(e.Action, printed)
		} else {
			r.endTest(e, strings.Join(printed[e.Test], ""))
			delete(printed, e.Test)
		}
	}
}

// logLine matches the first line of what t.Log or t.Skip printed.
var logLine = regexp.MustCompile(`(?m)^ +\S+\.go:\d+: (.*)$`)

func (r *report) endTest(e event, output string) {
	r.ended[e.Action]++
	switch e.Action {
	case "fail":
		fmt.Fprint(r.out, output)
	case "skip":
		reason := "no reason was given"
		if logged := logLine.FindAllStringSubmatch(output, -1); logged != nil {
			reason = logged[len(logged)-1][1]
		}
		r.skips[reason] = append(r.skips[reason], e.Package+" "+e.Test)
	}
}

func (r *report) endPackage(action string, printed map[string][]string) {
	own := printed[""]
	delete(printed, "")
	switch action {
	case "pass":
		fmt.Fprint(r.out, strings.Join(own[max(0, len(own)-1):], ""))
	case "fail":
		// A crash or a timeout leaves tests that never ended, and one of them has the trace.
		for _, test := range slices.Sorted(maps.Keys(printed)) {
			fmt.Fprintf(r.out, "--- %s did not end\n%s", test, strings.Join(printed[test], ""))
		}
		fmt.Fprint(r.out, strings.Join(own, ""))
	}
}
