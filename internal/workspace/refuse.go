package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/policy"
)

// realDir returns the absolute path of a directory, with no link in it.
func realDir(dir string) (string, error) {
	absolute, err := filepath.Abs(cmp.Or(dir, "."))
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(absolute)
	if errors.Is(err, fs.ErrNotExist) {
		return "", &policy.Error{Message: fmt.Sprintf("the directory %s does not exist", absolute), Fix: "name another workdir"}
	} else if err != nil {
		return "", err
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return "", &policy.Error{Message: absolute + " is not a directory", Fix: "name another workdir"}
	}
	return resolved, nil
}

// Holds reports whether a file lies in a directory, by whatever links either is named.
func Holds(dir, file string) bool {
	dir, err := realDir(dir)
	resolved, _ := filepath.EvalSymlinks(file)
	_, inside := guard.Within(dir, resolved)
	return err == nil && inside
}

func homeDir() string {
	home, _ := os.UserHomeDir() // "" if there is none
	resolved, err := filepath.EvalSymlinks(home)
	if err != nil || home == "" {
		return home
	}
	return resolved
}

// systemDirs are no project's, and hold what the host runs.
var systemDirs = strings.Fields(`/bin /boot /etc /lib /sbin /var /var/lib
	/usr /usr/bin /usr/lib /usr/local /usr/local/bin /usr/sbin`)

func resolveWorkdir(name string) (string, error) {
	dir, err := realDir(name)
	if err != nil {
		return "", err
	}
	const fix = "run in a project's directory, or name one with -C"
	switch below, holdsHome := guard.Within(dir, homeDir()); {
	case dir == "/":
		return "", fmt.Errorf("the workdir is /, the whole machine: %s", fix)
	case slices.Contains(systemDirs, dir):
		return "", fmt.Errorf("the workdir %s is a directory of the system: %s", dir, fix)
	case below == ".":
		return "", fmt.Errorf("the workdir is the home directory, with its keys and settings: %s", fix)
	case holdsHome:
		return "", fmt.Errorf("the workdir %s holds the home directory, with its keys and settings: %s", dir, fix)
	}
	return dir, nil
}

// ownDirs returns those of our directories that lie in the workdir, relative to it.
// Besides the given ones these are the cache, whose programs later runs trust, and the state.
func ownDirs(workdir string, given []string) ([]string, error) {
	state, err := disk.StateDir()
	if err != nil {
		return nil, err
	}
	cache, _ := disk.CacheDir() // one that cannot be made is in nobody's way
	var own []string
	for _, name := range append(given, state, cache) {
		dir, err := realDir(name)
		if name == "" || err != nil {
			continue
		}
		if err := CheckResultsDir(workdir, name); err != nil {
			return nil, err
		}
		if below, ok := guard.Within(workdir, dir); ok {
			own = append(own, below)
		}
	}
	return own, nil
}

// CheckResultsDir refuses a directory for results that is the workdir, or whose
// path leads through a symbolic link in it. Call it before anything is written there.
func CheckResultsDir(workdir, dir string) error {
	workdir, err := realDir(workdir)
	if err != nil || dir == "" {
		return nil //nolint:nilerr // Prepare reports a bad workdir.
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	for _, spelling := range spellings(dir) {
		link, target := firstLink(spelling)
		if _, inside := guard.Within(workdir, link); inside {
			return &policy.Error{
				Message: fmt.Sprintf("results would be written through the link %s, which a sandbox can point anywhere", link),
				Fix:     fmt.Sprintf("if you made that link, name its target, %s; if not, remove it", target),
			}
		}
	}
	if resolved, _ := realDir(dir); resolved == workdir { // a new directory is not the workdir
		return &policy.Error{
			Message: fmt.Sprintf("%s cannot be both the workdir and where results go", workdir),
			Fix:     "give --out another directory, which may lie in the workdir",
		}
	}
	return nil
}

// mountsBelow returns the mount points in dir, relative to it. A bind mount can
// share its parent's device, so only the kernel's table tells.
func mountsBelow(dir string) ([]string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return nil, fmt.Errorf("list the mounts in the workdir: %w", err)
	}
	var below []string
	for _, mount := range mounts {
		// A later mount above an entry of the table hides it.
		if _, err := os.Lstat(mount.Mountpoint); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if name, ok := guard.Within(dir, mount.Mountpoint); ok && name != "." {
			below = append(below, name)
		}
	}
	slices.Sort(below)
	return slices.Compact(below), nil
}

func refuseSpecial(plan *guard.Plan, s *survey) error {
	if len(plan.Special) == 0 {
		return nil
	}
	name := plan.Special[0]
	return fmt.Errorf("the workdir holds the %s %s, which would be a way out of the sandbox: "+
		"remove it, hide it with --deny 'Read(/%[2]s)', or use --copy", s.tree.Root.Find(name).Special(), name)
}
