package embedded

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"

	"dyad/catalog/internal/leader"
	"dyad/internal/journal"
)

// logFile is one namespace's log. It is written through to the group directory,
// so there is nothing left to commit.
type logFile struct{ leader.File }

func (r *record) Open(_ context.Context, term leader.Term, namespace string, _ bool, _ func()) (leader.Log, leader.Contents, error) {
	name := fmt.Sprintf("%.16x", sha256.Sum256([]byte(namespace)))
	l := &logFile{leader.File{Path: r.path("logs/" + name), Staging: r.stagingOf(term) + "/" + name}}
	frames, skipped, err := readLog(l.Path)
	if skipped > 0 {
		r.log.Warn().Int64("bytes", skipped).Str("path", l.Path).Msg("skipped a damaged part of the catalog")
	}
	if err == nil {
		// In a new file, a leader that was only frozen cannot write.
		err = l.Replace(frames, uint64(len(frames)))
	}
	if err != nil {
		return nil, leader.Contents{}, inGroupDir(err)
	}
	// Nothing tells whether the file has lost its end, so every node starts over.
	return l, leader.Contents{Epoch: rand.Uint64() | 1, Lineage: r.lineage, Tail: frames}, nil
}

// readLog returns the sound frames of a file, which may be missing.
func readLog(path string) (frames []byte, skipped int64, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, nil
	} else if err != nil || len(journal.Whole(text)) == len(text) {
		return text, 0, err
	}
	skipped, err = journal.Scan(bytes.NewReader(text), func(batch []byte) error {
		frames = journal.Append(frames, batch)
		return nil
	})
	return frames, skipped, err
}

func (l *logFile) Write(frames []byte) error {
	if err := l.File.Write(frames); err != nil {
		return inGroupDir(err)
	}
	return nil
}

func (l *logFile) Commit(context.Context, []byte) error { return nil }

func (l *logFile) Rewrite(_ context.Context, snapshot []byte, base uint64, _ []byte) error {
	return l.Replace(snapshot, base)
}

func (l *logFile) Close(context.Context, []byte) { l.Release() }
