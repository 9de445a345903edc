package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// Unfinished returns the directories of the runs whose workdirs are still to be
// finished, by their runner or by the next start. It fails if it cannot tell them all.
func Unfinished() (map[string]bool, error) {
	parent, err := stateDirs()
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(parent)
	errs := []error{err}
	dirs := map[string]bool{}
	for _, entry := range entries {
		var s state
		err := s.read(&stateDir{&disk.Lock{Path: filepath.Join(parent, entry.Name())}})
		if err == nil {
			dirs[disk.RealPath(s.RunDir)] = true
		} else if entry.IsDir() && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return dirs, errors.Join(errs...)
}
