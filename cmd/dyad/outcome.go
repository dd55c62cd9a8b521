package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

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

// report prints one line for each cause, with the nodes that had it, and fails
// if any node did. describe, if not nil, gives a node's name in full.
func report(outcomes []outcome, describe func(node string) string) (err error) {
	var texts []string
	nodes := map[string][]string{}
	for _, o := range outcomes {
		if o.Error != "" {
			err = exitStatus(1)
		}
		for _, text := range append(o.Warnings, o.Error) {
			if text != "" && nodes[text] == nil {
				texts = append(texts, text)
			}
			if !slices.Contains(nodes[text], o.Node) && text != "" {
				nodes[text] = append(nodes[text], o.Node)
			}
		}
	}
	const mostLines = 8
	for _, text := range texts[:min(len(texts), mostLines)] {
		warn("%s: %s", nameNodes(nodes[text], describe), text)
	}
	if len(texts) > mostLines {
		warn("and %d more lines like these, which the nodes' logs have", len(texts)-mostLines)
	}
	return err
}

func nameNodes(nodes []string, describe func(string) string) string {
	const mostNames = 4
	slices.SortFunc(nodes, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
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
