package settings

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// MaxLinks is the kernel's limit on the symbolic links in one path.
const MaxLinks = 40

// FollowLinks resolves an absolute path as the kernel does, but keeps the
// components that do not exist, since they may be published on another node.
// With keepLast, a link in the last component is not followed, unless a slash
// ends the path. Its errors are of type [syscall.Errno].
func FollowLinks(path string, keepLast bool) (string, error) {
	return FollowRefreshedLinks(path, keepLast, nil)
}

// FollowRefreshedLinks is [FollowLinks], but calls refresh, unless it is nil,
// on each link before it follows it. refresh may replace or remove the link.
func FollowRefreshedLinks(path string, keepLast bool, refresh func(link string) error) (string, error) {
	if !filepath.IsAbs(path) {
		return "", syscall.EINVAL
	}
	resolved, links := "/", 0
	for rest := path; rest != ""; {
		name, after, hasSlash := strings.Cut(rest, "/")
		rest, resolved = after, filepath.Join(resolved, name)
		if name == "" || name == "." || name == ".." || keepLast && !hasSlash {
			continue
		}
		target, err := os.Readlink(resolved)
		if err == nil && refresh != nil {
			if err := refresh(resolved); err != nil {
				return "", err
			}
			target, err = os.Readlink(resolved)
		}
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) {
			continue // not a link, or not here
		} else if err != nil {
			return "", errors.Unwrap(err)
		}
		if links++; links > MaxLinks {
			return "", syscall.ELOOP
		}
		rest, resolved = target+"/"+rest, filepath.Dir(resolved)
		if filepath.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, nil
}

// Absolute puts the working directory before a relative path. Unlike
// [filepath.Abs] it keeps "..", which applies after the links before it.
func Absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	cwd, err := os.Getwd()
	return cwd + "/" + path, err
}

// RealPath makes a path absolute and follows all its links.
func RealPath(path string) (string, error) {
	absolute, err := Absolute(path)
	if err != nil {
		return "", err
	}
	resolved, err := FollowLinks(absolute, false)
	if err != nil {
		return "", fmt.Errorf("%s: %w", absolute, err)
	}
	return resolved, nil
}

// Below returns the name of path in dir, which is empty for dir itself.
func Below(dir, path string) (name string, ok bool) {
	rest, ok := strings.CutPrefix(path, dir)
	if dir == "" || !ok || rest != "" && rest[0] != '/' {
		return "", false
	}
	return strings.TrimPrefix(rest, "/"), true
}

// Overlap reports whether one directory is, or lies below, the other.
func Overlap(a, b string) bool {
	_, below := Below(a, b)
	_, above := Below(b, a)
	return a != "" && b != "" && (below || above)
}

// ForNode puts a node's name in a path.
func ForNode(path, node string) string { return strings.ReplaceAll(path, "{node}", node) }
