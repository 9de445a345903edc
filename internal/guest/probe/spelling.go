//go:build linux

package probe

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func (o *observer) trySpellings() {
	o.Observation.Spellings = map[string]evidence.Spelling{}
	for other, original := range o.Request.Spellings {
		opened, err := kernelName(other)
		found := evidence.Spelling{Open: outcome(err), Opened: opened}
		if err == nil {
			found.Original, _ = kernelName(original) // the judge takes "" for another name
			names, _ := readNames(filepath.Dir(other), -1)
			found.Listed = slices.Contains(names, filepath.Base(other))
		}
		o.Observation.Spellings[other] = found
	}
}

// kernelName opens a path, and returns the name under which the kernel holds it.
func kernelName(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd)) // the judge takes "" for another name
	return name, nil
}
