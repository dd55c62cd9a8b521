package main

import (
	"encoding/base64"
	"maps"
	"os"
	"slices"
	"strings"

	"dyad/internal/local"
	"dyad/internal/settings"
)

// isSetting tells the variables that a service must get from `dyad start`,
// since under Flux it has the broker's environment.
func isSetting(key string) bool {
	return key == "DYAD_MARGO_PROTO" || key == "DYAD_NODE" || slices.ContainsFunc(options, func(o option) bool { return o.variable == key })
}

func isLibrarySetting(key string) bool {
	prefix, _, _ := strings.Cut(key, "_")
	return key == "LD_LIBRARY_PATH" ||
		slices.Contains([]string{"UCX", "FI", "HG", "NA", "ABT", "MARGO", "SLINGSHOT", "RDMAV", "IBV", "MLX5"}, prefix)
}

// applyLibrarySettings puts those of `dyad start` in this process's environment.
func applyLibrarySettings(env settings.Env) {
	// A launcher gives each node the Slingshot devices and service IDs that are its own.
	hasSlingshot := slices.ContainsFunc(os.Environ(), func(setting string) bool { return strings.HasPrefix(setting, "SLINGSHOT_") })
	for key, value := range env {
		switch {
		case !isLibrarySetting(key) || hasSlingshot && strings.HasPrefix(key, "SLINGSHOT_"):
		case key != "LD_LIBRARY_PATH":
			os.Setenv(key, value)
		case !strings.HasPrefix(os.Getenv(key)+":", value+":"):
			prepend(key, value)
		}
	}
}

// pack makes one argument of the settings. Flux splits a module's arguments
// at spaces, so it must have none.
func pack(env settings.Env) string {
	var list []string
	for key, value := range env {
		if isSetting(key) || isLibrarySetting(key) {
			list = append(list, key+"="+value)
		}
	}
	return "--settings=" + base64.RawURLEncoding.EncodeToString(append(local.JoinStrings(list), 0))
}

// unpack replaces the settings in env with the value of --settings.
func unpack(packed string, env settings.Env) error {
	list, err := base64.RawURLEncoding.DecodeString(packed)
	maps.DeleteFunc(env, func(key, _ string) bool { return isSetting(key) })
	maps.Copy(env, settings.FromList(local.SplitStrings(list)))
	return err
}
