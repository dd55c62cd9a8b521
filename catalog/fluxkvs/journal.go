//go:build flux

package fluxkvs

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"dyad/internal/flux"
	"dyad/internal/journal"
	"dyad/internal/wire"
)

const (
	// pingTime is how long a broker has to show that it lives, and fetchTime then to send a journal.
	pingTime  = time.Second
	fetchTime = 20 * time.Second
)

// fetches bounds the commands that run at once, when a leader had many namespaces.
var fetches = semaphore.NewWeighted(8)

// readJournal returns the frames of a log's journal from a position on.
func (r *record) readJournal(ctx context.Context, s state, from uint64) (frames []byte, err error) {
	if s.Rank == r.rank {
		frames, err = os.ReadFile(s.Journal)
	} else {
		frames, err = r.fetch(ctx, s.Rank, s.Journal)
	}
	if err != nil {
		return nil, err
	}
	return parseJournal(frames, from)
}

func parseJournal(text []byte, from uint64) ([]byte, error) {
	text = journal.Whole(text)
	head, _ := journal.Next(text)
	in := wire.NewReader(head)
	start, frames := in.Word(), text[min(len(text), journal.HeaderSize+len(head)):]
	if in.Err() != nil || from < start || from-start > uint64(len(frames)) {
		return nil, errors.New("it does not go on from the last commit")
	}
	return journal.Whole(frames[from-start:]), nil
}

// fetch reads a file on another rank.
func (r *record) fetch(ctx context.Context, rank int, path string) ([]byte, error) {
	pinging, cancel := context.WithTimeout(ctx, pingTime)
	defer cancel()
	if err := r.store.conn.AskJSON(pinging, flux.Rank(rank), "broker.ping", struct{}{}, nil); err != nil {
		return nil, err
	}
	if err := fetches.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer fetches.Release(1)
	ctx, cancel = context.WithTimeout(ctx, fetchTime)
	defer cancel()
	// flux exec passes only text, and gzip's checksum shows whether all of it came.
	cmd := exec.CommandContext(ctx, "flux", "exec", "--noinput", "--dir=none", "--rank="+strconv.Itoa(rank),
		"sh", "-c", `gzip -1 < "$0" | base64 -w 32768`, path)
	var complaint bytes.Buffer
	if cmd.Stderr = &complaint; r.uri != "" {
		cmd.Env = append(os.Environ(), "FLUX_URI="+r.uri)
	}
	text, err := cmd.Output()
	if err == nil {
		text, err = unpack(text)
	}
	if err != nil {
		return nil, fmt.Errorf("flux exec: %w: %s", err, bytes.TrimSpace(complaint.Bytes()))
	}
	return text, nil
}

func unpack(text []byte) ([]byte, error) {
	in, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(text)))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(in)
}
