//go:build linux

// Package probe is the half of verification that runs inside the sandbox. It
// lists what is present, tries what is forbidden, and judges nothing.
//
// Every attempt is harmless when it gets through: it aims at a canary, undoes
// itself, or has arguments that the kernel would reject.
package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

type observer struct {
	evidence.Request
	evidence.Observation
}

// Main reads a Request and writes an Observation.
func Main(in io.Reader, out io.Writer) error {
	debug.SetGCPercent(400)
	o := observer{Observation: evidence.Observation{
		Links: map[string]string{},
		Dirs:  map[string][]string{},
		Paths: map[string]evidence.Path{},
		Tried: map[string]string{},
		Env:   os.Environ(),
	}}
	if err := json.NewDecoder(in).Decode(&o.Request); err != nil {
		return fmt.Errorf("reading the request: %w", err)
	}
	// The lists come first, so that they show nothing of the attempts.
	o.list()
	o.examinePaths()
	o.tryFiles()
	if o.GVisor {
		o.tryGVisor()
	}
	if o.Pod {
		o.tryPod()
	}
	o.tryNetwork()
	o.tryAllowlist()
	o.trySyscalls()
	return json.NewEncoder(out).Encode(o.Observation)
}

// CgroupFiles reads the sandbox's cgroup.
func CgroupFiles() map[string]string { return readFiles(evidence.CgroupFiles) }

func (o *observer) list() {
	o.listDescriptors()
	o.Files = readFiles(evidence.SocketCounts)
	for _, path := range evidence.WatchedFiles {
		// gVisor's counts are always zero, and someone else's sandbox may be gVisor.
		if o.GVisor || o.Foreign || !o.CountsNone(path) {
			o.read(path)
		}
	}
	for _, pattern := range evidence.WatchedLinks {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if target, err := os.Readlink(path); err == nil {
				o.Links[path] = target
			}
		}
	}
	for _, dir := range append([]string{os.Getenv("HOME")}, evidence.WatchedDirs...) {
		if names, err := readNames(dir, 10000); err == nil {
			o.Dirs[dir] = names
		}
	}
	for _, name := range o.Dirs[evidence.SettingsDir] {
		o.read(filepath.Join(evidence.SettingsDir, name))
	}
}

// listDescriptors records what this process inherited. Go opens its own with
// close-on-exec, and an inherited one cannot have that flag.
func (o *observer) listDescriptors() {
	const dir = "/proc/self/fd"
	names, err := readNames(dir, 10000)
	if err != nil {
		return
	}
	o.Dirs[dir] = []string{}
	for _, name := range names {
		var fd uintptr
		_, _ = fmt.Sscan(name, &fd)
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			o.Dirs[dir] = append(o.Dirs[dir], name)
			o.Links[dir+"/"+name], _ = os.Readlink(dir + "/" + name)
		}
	}
}

func (o *observer) read(path string) {
	if content, err := readFile(path); err == nil {
		o.Files[path] = content
	}
}

func readFiles(paths []string) map[string]string {
	files := map[string]string{}
	for _, path := range paths {
		if content, err := readFile(path); err == nil {
			files[path] = content
		}
	}
	return files
}

// readFile does not hang on a FIFO, nor run on for ever on a device.
func readFile(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var content strings.Builder
	var buf [16 << 10]byte
	for content.Len() < evidence.MaxObservation {
		n, err := unix.Read(fd, buf[:])
		if n <= 0 {
			return content.String(), err
		}
		content.Write(buf[:n])
	}
	return "", unix.EFBIG
}

func readNames(dir string, most int) ([]string, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(most)
	if errors.Is(err, io.EOF) {
		return []string{}, nil
	}
	return names, err
}

func outcome(err error) string {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil, isErrno && errno == 0:
		return evidence.Succeeded
	case isErrno:
		return unix.ErrnoName(errno)
	}
	return err.Error()
}
