package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"dyad/internal/settings"
)

// rotateAt is the size at which a service that starts sets the old log aside.
const rotateAt = 16 << 20

func appendTo(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot write the log: %w", err)
	}
	return file, nil
}

func (s *server) openLog(env settings.Env, node string, verbose bool) (zerolog.Logger, error) {
	if info, err := os.Stat(s.place.Log()); err == nil && info.Size() > rotateAt {
		_ = os.Rename(s.place.Log(), s.place.Log()+".old")
	}
	own, err := appendTo(s.place.Log())
	if err != nil {
		return zerolog.Nop(), err
	}
	writers := []io.Writer{own}
	if s.starter == nil {
		writers = append(writers, zerolog.NewConsoleWriter(func(w *zerolog.ConsoleWriter) { w.Out = os.Stderr }))
	} else {
		// What the C libraries and the runtime print belongs in the log too.
		_ = unix.Dup3(int(own.Fd()), unix.Stdout, 0)
		_ = unix.Dup3(int(own.Fd()), unix.Stderr, 0)
	}
	for _, extra := range []struct {
		variable, suffix string
		level            zerolog.Level
	}{{"DYAD_INFO_LOG", ".out", zerolog.DebugLevel}, {"DYAD_ERROR_LOG", ".err", zerolog.WarnLevel}} {
		if prefix := env[extra.variable]; prefix != "" {
			file, err := appendTo(settings.ForNode(prefix, node) + "_" + node + extra.suffix)
			if err != nil {
				return zerolog.Nop(), err
			}
			writers = append(writers, &zerolog.FilteredLevelWriter{Writer: zerolog.LevelWriterAdapter{Writer: file}, Level: extra.level})
		}
	}
	level := zerolog.InfoLevel
	if verbose {
		level = zerolog.DebugLevel
	}
	zerolog.TimeFieldFormat = time.RFC3339Nano
	return zerolog.New(zerolog.MultiLevelWriter(writers...)).Level(level).With().Timestamp().Str("node", node).Logger(), nil
}
