// Package settings reads DYAD's variables as people type them.
package settings

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Version is the release, set by the Makefile.
var Version = "development"

// Env holds variables, trimmed of white space. An empty one is unset.
type Env map[string]string

// FromList reads KEY=VALUE strings; of two with one key, the later wins.
func FromList(list []string) Env {
	env := Env{}
	for _, item := range list {
		key, value, _ := strings.Cut(item, "=")
		if value = strings.TrimSpace(value); value == "" {
			delete(env, key)
		} else {
			env[key] = value
		}
	}
	return env
}

// List returns KEY=VALUE strings, sorted.
func (e Env) List() []string {
	list := make([]string, 0, len(e))
	for key, value := range e {
		list = append(list, key+"="+value)
	}
	slices.Sort(list)
	return list
}

// FromOS reads this process's environment.
func FromOS() Env { return FromList(os.Environ()) }

// Get parses a variable. One that is unset gives the zero value.
func Get[T any](env Env, key string, parse func(string) (T, error)) (T, error) {
	var zero T
	if env[key] == "" {
		return zero, nil
	}
	value, err := parse(env[key])
	if err != nil {
		return zero, fmt.Errorf("%s: %w", key, err)
	}
	return value, nil
}

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Switch parses an on-or-off value.
func Switch(text string) (bool, error) {
	switch fold(text) {
	case "1", "true", "yes", "on":
		return true, nil
	case "0", "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is not one of 1, true, yes, on, 0, false, no, off", text)
}

// Duration parses seconds, or a time with a unit.
func Duration(text string) (time.Duration, error) {
	words := strings.Fields(fold(text))
	spelled := strings.Join(words, "")
	if isDecimal(spelled) {
		spelled += "s"
	}
	d, err := time.ParseDuration(spelled)
	for i := 1; i < len(words); i++ {
		// Joining must not make one number of two.
		if before := words[i-1]; isDecimal(before[len(before)-1:]) && isDecimal(words[i][:1]) {
			d = -1
		}
	}
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a time such as 90, 90s or 1.5m", text)
	}
	return d, nil
}

func isDecimal(text string) bool { return text != "" && strings.Trim(text, "0123456789.") == "" }

// Size parses a number of bytes. K, KB and KiB all mean 1024, and so on up.
func Size(text string) (int64, error) {
	spelled := fold(text)
	number := strings.TrimRight(spelled, "kmgtpib ")
	unit := strings.TrimSpace(spelled[len(number):])
	if unit == "" || unit == "b" {
		if size, err := strconv.ParseUint(number, 10, 63); err == nil {
			return int64(size), nil
		}
	} else if power, rest := strings.IndexByte("kmgtp", unit[0]), unit[1:]; power >= 0 && (rest == "" || rest == "b" || rest == "ib") {
		value, err := strconv.ParseFloat(number, 64)
		if size := math.Ldexp(value, 10*(power+1)); err == nil && isDecimal(number) && size < math.MaxInt64 {
			return int64(size), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size such as 4096, 512M, 2GB or 2GiB", text)
}

// Count parses a whole number that is not negative.
func Count(text string) (int, error) {
	n, err := strconv.ParseUint(fold(text), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number such as 4", text)
	}
	return int(n), nil
}

// OneOf returns a parser of the given words.
func OneOf(words ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		for _, word := range words {
			if fold(text) == word {
				return word, nil
			}
		}
		return "", fmt.Errorf("%q is not one of %s", text, strings.Join(words, ", "))
	}
}

// Namespace checks the name of a namespace, which Flux limits.
func Namespace(text string) (string, error) {
	if len(text) > 200 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
		return "", fmt.Errorf("%q is not a name of up to 200 printable bytes", text)
	}
	return text, nil
}
