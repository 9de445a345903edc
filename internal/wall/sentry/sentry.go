// Package sentry examines a gVisor sandbox from the host.
package sentry

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/wall/cgroup"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// Observe looks at the sandbox whose kernel has this pid, and at the files that
// it is served at paths.
func Observe(pid int, paths []string) (*evidence.Sentry, error) {
	files, members, err := cgroup.Contents(pid)
	if err != nil {
		return nil, fmt.Errorf("reading gVisor's cgroup: %w", err)
	}
	files[evidence.OOMScoreFile] = read(pid, "oom_score_adj")
	s := &evidence.Sentry{
		Name: name(pid), Status: read(pid, "status"), Files: files,
		Namespaces: map[string]string{}, IDs: map[string]evidence.FileID{},
	}
	for _, kind := range []string{"mnt", "net", "ipc", "uts"} {
		if link, err := os.Readlink(proc(pid, "ns/"+kind)); err == nil {
			s.Namespaces[kind] = link
		}
	}
	for _, member := range members {
		if name(member) != "runsc-gofer" {
			continue
		}
		s.Mounts = read(member, "mountinfo")
		for _, path := range paths {
			var stat syscall.Stat_t
			if syscall.Lstat(proc(member, "root"+path), &stat) == nil {
				s.IDs[path] = evidence.FileID{Device: uint64(stat.Dev), Inode: stat.Ino} //nolint:unconvert // Dev is 32 bits on macOS.
			}
		}
		return s, nil
	}
	return nil, errors.New("the sandbox's cgroup holds no file server of gVisor's: check that --runtime really runs runsc")
}

func proc(pid int, file string) string { return fmt.Sprintf("/proc/%d/%s", pid, file) }

func read(pid int, file string) string {
	text, _ := os.ReadFile(proc(pid, file))
	return string(text)
}

func name(pid int) string {
	first, _, _ := strings.Cut(read(pid, "cmdline"), "\x00")
	return first
}
