package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"dyad/internal/peer"
	"dyad/internal/settings"
)

// warningMark starts the warnings among the lines that come back from a node.
const warningMark = "warning: "

// outcome is how a start or a stop went on one node.
type outcome struct {
	Node     string   `json:"node"`
	Error    string   `json:"error,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (o outcome) failing(err error) outcome {
	if err != nil {
		o.Error = err.Error()
	}
	return o
}

func (o outcome) err() error {
	if o.Error == "" {
		return nil
	}
	return errors.New(o.Error)
}

// cause is a line that some nodes said.
type cause struct {
	text  string
	nodes []string
	// varies says that text is the first node's, and the others' have other numbers.
	varies bool
}

// Lines that differ only in numbers, as of ranks and addresses, have one cause.
var number = regexp.MustCompile(`\d+`)

// report prints one line for each cause, with the nodes that had it, and fails
// if any node did. describe, if not nil, gives a node's name in full.
func report(outcomes []outcome, describe func(node string) string) (err error) {
	slices.SortStableFunc(outcomes, func(a, b outcome) int { return peer.CompareNodes(a.Node, b.Node) })
	var causes []*cause
	byShape := map[string]*cause{}
	add := func(node, text string) {
		shape := number.ReplaceAllString(text, "")
		if byShape[shape] == nil {
			byShape[shape] = &cause{text: text}
			causes = append(causes, byShape[shape])
		}
		c := byShape[shape]
		c.nodes, c.varies = append(c.nodes, node), c.varies || text != c.text
	}
	for _, o := range outcomes {
		if o.Error != "" {
			add(o.Node, o.Error)
			err = exitStatus(1)
		}
	}
	for _, o := range outcomes {
		for _, warning := range o.Warnings {
			add(o.Node, warning)
		}
	}
	const mostLines = 8
	for _, c := range causes[:min(len(causes), mostLines)] {
		who := nameNodes(slices.Compact(c.nodes), describe)
		if c.varies {
			who += ", in the words of the first"
		}
		warn("%s: %s", who, c.text)
	}
	if len(causes) > mostLines {
		warn("and %d more causes, which the nodes' logs have", len(causes)-mostLines)
	}
	return err
}

func nameNodes(nodes []string, describe func(string) string) string {
	const mostNames = 4
	var names []string
	for _, node := range nodes[:min(len(nodes), mostNames)] {
		if node == "" {
			node, _ = os.Hostname()
		} else if describe != nil {
			node = describe(node)
		}
		names = append(names, node)
	}
	switch text := strings.Join(names, ", "); {
	case len(nodes) == 1:
		return "node " + text
	case len(nodes) > mostNames:
		return fmt.Sprintf("nodes %s and %d more", text, len(nodes)-mostNames)
	default:
		return "nodes " + text
	}
}

// watchLog returns a function that lists the warnings that a service logs from
// now until it has started, so that the user need not look for them.
func watchLog(place settings.Place) func() []string {
	before, _ := os.Stat(place.Log())
	return func() (warnings []string) {
		log, err := os.Open(place.Log())
		if err != nil {
			return nil
		}
		defer log.Close()
		if now, err := log.Stat(); err == nil && os.SameFile(before, now) {
			_, _ = log.Seek(before.Size(), io.SeekStart)
		}
		for lines := bufio.NewScanner(log); lines.Scan(); {
			var entry struct{ Level, Message, Error string }
			if _ = json.Unmarshal(lines.Bytes(), &entry); entry.Message == "started" {
				break
			} else if entry.Level == "warn" {
				warnings = append(warnings, strings.TrimSuffix(entry.Message+": "+entry.Error, ": "))
			}
		}
		return warnings
	}
}
