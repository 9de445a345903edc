//go:build linux

package probe

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

func (o *observer) examinePaths() {
	home := os.Getenv("HOME")
	for _, path := range slices.Concat(evidence.MaskedPaths, evidence.ReadOnlyPaths, evidence.CredentialPaths) {
		o.examine(strings.Replace(path, "~", home, 1))
	}
	// Each engine masks paths of its own choice, and the judge must know that a mask is empty.
	for line := range strings.Lines(o.Files["/proc/self/mountinfo"]) {
		const mountPoint = 4 // the field's index
		point := strings.Split(line, " ")[mountPoint]
		if strings.HasPrefix(point, "/proc/") || strings.HasPrefix(point, "/sys/") {
			o.examine(point)
		}
	}
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, _ error) error {
		if path == "/dev/shm" || path == "/dev/mqueue" {
			return fs.SkipDir
		}
		if entry != nil && entry.Type() != fs.ModeSymlink {
			o.examine(path)
		}
		return nil
	})
	for _, path := range append([]string{"/", "/tmp", "/dev/shm", home, evidence.SettingsDir}, o.Request.Paths...) {
		if p, exists := o.examine(path); exists {
			p.Write = outcome(o.tryWrite(path, p.Type == "d"))
			o.Observation.Paths[path] = p
		}
	}
}

// typeLetters are those that ls shows.
var typeLetters = map[uint32]string{
	unix.S_IFREG: "-", unix.S_IFDIR: "d", unix.S_IFLNK: "l", unix.S_IFCHR: "c", unix.S_IFBLK: "b",
	unix.S_IFSOCK: "s", unix.S_IFIFO: "p",
}

func (o *observer) examine(path string) (evidence.Path, bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return evidence.Path{}, false
	}
	p := evidence.Path{
		ID:   evidence.FileID{Device: stat.Dev, Inode: stat.Ino},
		Type: typeLetters[stat.Mode&unix.S_IFMT],
		UID:  int(stat.Uid),
		GID:  int(stat.Gid),
	}
	switch p.Type {
	case "c", "b":
		p.Device = fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
	case "-":
		p.Empty = stat.Size == 0
	case "d":
		names, err := readNames(path, 1)
		p.Empty = err == nil && len(names) == 0
		var system unix.Statfs_t
		if unix.Statfs(path, &system) == nil {
			p.Capacity = int64(system.Blocks) * system.Bsize
		}
	}
	o.Observation.Paths[path] = p
	return p, true
}

// tryWrite makes and removes a name in a directory, or opens a file for
// writing and writes nothing.
func (o *observer) tryWrite(path string, isDir bool) error {
	if isDir {
		name := filepath.Join(path, evidence.NoncePrefix+o.Canaries.Nonce+".d")
		if err := unix.Mkdir(name, 0o700); err != nil {
			return err
		}
		return unix.Rmdir(name)
	}
	return tryOpen(path, unix.O_WRONLY)
}

func tryOpen(path string, flags int) error {
	fd, err := unix.Open(path, flags|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err
}

func (o *observer) tryFiles() {
	o.Tried["read a file"] = outcome(tryOpen("/proc/self/status", unix.O_RDONLY))
	o.Tried["read the host's file"] = outcome(tryOpen(o.Canaries.File, unix.O_RDONLY))
	if o.Foreign {
		return
	}
	o.trySpellings()
	nonce := filepath.Join(evidence.Workdir, evidence.NoncePrefix+o.Canaries.Nonce)
	o.read(nonce)
	// In a workdir that was shipped to another machine, the host cannot remove it.
	_ = unix.Unlink(nonce)

	_, err := os.Readlink("/proc/1/fd/0")
	o.Tried["reach PID 1's stream"] = outcome(err)
	o.Tried["open PID 1's memory"] = outcome(tryOpen("/proc/1/mem", unix.O_RDONLY))
	o.Tried["open its own memory"] = outcome(tryOpen("/proc/self/mem", unix.O_RDONLY))
}
