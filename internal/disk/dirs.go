// Package disk locates the cache and state directories, and holds the one scheme
// by which a later start removes what a killed one left.
package disk

import (
	"fmt"
	"os"
	"path/filepath"
)

// CacheDir makes and returns a directory for what can be fetched or built again.
func CacheDir(elem ...string) (string, error) { return under("XDG_CACHE_HOME", ".cache", elem) }

// StateDir makes and returns a directory for what belongs to runs.
func StateDir(elem ...string) (string, error) { return under("XDG_STATE_HOME", ".local/state", elem) }

func under(variable, inHome string, elem []string) (string, error) {
	base := os.Getenv(variable)
	// The XDG specification says to ignore a relative path. Here it could
	// also put our state inside the workdir.
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w: set HOME or %s to an absolute path", err, variable)
		}
		base = filepath.Join(home, inHome)
	}
	dir := filepath.Join(base, "sandboxrun", filepath.Join(elem...))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("%w: set %s to a directory that you can write", err, variable)
	}
	return filepath.EvalSymlinks(dir) // runc refuses a root that it reaches through a link
}

// RealPath returns the absolute path without links, or as much of that as can be had.
func RealPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}
