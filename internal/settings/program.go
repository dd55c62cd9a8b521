package settings

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"
)

// Program holds the choices of one program, which it sends to the service.
type Program struct {
	Producer, Consumer string
	Namespace          string
	Origin             string
	Modes              Modes
	Capacity           int64
	Timeout            time.Duration
	NoWait, Stream     []string
	ServiceMux         int

	SharedStorage, Async, Fsync, Immutable, NoReadAhead bool

	// Task is the identifier that `dyad run` gave, or zero.
	Task          uint64
	In, Out       []string
	PublishAtExit bool
	// Runs holds the marker of each `dyad run` above it.
	Runs []string
}

// Runs returns the markers in the value of DYAD_RUN, which has a line "PID MARKER" for each.
func Runs(text string) (markers []string) {
	for line := range strings.SplitSeq(text, "\n") {
		if _, marker, ok := strings.Cut(line, " "); ok {
			markers = append(markers, marker)
		}
	}
	return markers
}

// ParseProgram checks a program's variables. Its directories must be absolute.
func ParseProgram(env Env) (Program, error) {
	var errs []error
	p := Program{
		Producer:      collect(&errs, env, "DYAD_PATH_PRODUCER", directory),
		Consumer:      collect(&errs, env, "DYAD_PATH_CONSUMER", directory),
		Origin:        collect(&errs, env, "DYAD_PATH_ORIGIN", directory),
		Namespace:     collect(&errs, env, "DYAD_KVS_NAMESPACE", Namespace),
		Capacity:      collect(&errs, env, "DYAD_CACHE_CAPACITY", Size),
		Timeout:       collect(&errs, env, "DYAD_TIMEOUT", Duration),
		NoWait:        collect(&errs, env, "DYAD_NO_WAIT", Patterns),
		Stream:        collect(&errs, env, "DYAD_STREAM", Patterns),
		Runs:          Runs(env["DYAD_RUN"]),
		ServiceMux:    collect(&errs, env, "DYAD_SERVICE_MUX", Count),
		SharedStorage: collect(&errs, env, "DYAD_SHARED_STORAGE", Switch),
		Async:         collect(&errs, env, "DYAD_ASYNC_PUBLISH", Switch),
		Fsync:         collect(&errs, env, "DYAD_FSYNC_WRITE", Switch),
		Immutable:     collect(&errs, env, "DYAD_IMMUTABLE", Switch),
		NoReadAhead:   env["DYAD_READ_AHEAD"] != "" && !collect(&errs, env, "DYAD_READ_AHEAD", Switch),
		Task:          collect(&errs, env, "DYAD_TASK", func(s string) (uint64, error) { return strconv.ParseUint(s, 16, 64) }),
		In:            collect(&errs, env, "DYAD_TASK_IN", directories),
		Out:           collect(&errs, env, "DYAD_TASK_OUT", directories),
		PublishAtExit: collect(&errs, env, "DYAD_TASK_PUBLISH", OneOf("close", "exit")) == "exit",
	}
	collect(&errs, env, "DYAD_PATH_RELATIVE", Switch)
	collect(&errs, env, "DYAD_REINIT", Switch)
	collect(&errs, env, "DYAD_SYNC_DEBUG", Switch)
	if len(errs) > 0 {
		return p, errs[0]
	}
	var err error
	p.Modes, err = env.Modes()
	return p, err
}

func collect[T any](errs *[]error, env Env, key string, parse func(string) (T, error)) T {
	value, err := Get(env, key, parse)
	if err != nil {
		*errs = append(*errs, err)
	}
	return value
}

func directory(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", fmt.Errorf("%q is not an absolute path", text)
	}
	if text = path.Clean(text); text == "/" {
		return "", errors.New("the root directory cannot be managed: name one below it")
	}
	return text, nil
}

func directories(text string) ([]string, error) {
	var dirs []string
	for line := range strings.SplitSeq(text, "\n") {
		dir, err := directory(line)
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, dir)
	}
	return dirs, nil
}

// Patterns parses a list such as "*.tmp:core".
func Patterns(text string) ([]string, error) {
	var list []string
	for pattern := range strings.SplitSeq(text, ":") {
		pattern = strings.TrimRight(strings.TrimSpace(pattern), "/")
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("%q is not a pattern such as *.tmp", pattern)
		}
		if pattern != "" {
			list = append(list, pattern)
		}
	}
	return list, nil
}

// Hello lists the variables that a Go program sends to its service: those of
// DYAD, with the directories made real.
func (e Env) Hello() ([]string, error) {
	var list []string
	for key, value := range e {
		switch key {
		case "DYAD_PATH_PRODUCER", "DYAD_PATH_CONSUMER", "DYAD_PATH_ORIGIN":
			var err error
			if value, err = RealPath(value); err != nil {
				return nil, fmt.Errorf("%s: %w", key, err)
			}
		}
		if strings.HasPrefix(key, "DYAD_") {
			list = append(list, key+"="+value)
		}
	}
	return list, nil
}
