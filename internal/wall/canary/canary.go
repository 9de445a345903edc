// Package canary makes the things on the host that probes aim at. A probe that
// aimed at the Internet would pass on any machine that is offline.
package canary

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// Set is one start's canaries.
type Set struct {
	plan evidence.Plan
	undo []func()
}

// dir is where the file goes. TMPDIR might lie in the workdir.
const dir = "/tmp"

// Sweep removes the canaries and scratch directories of dead runners.
func Sweep() {
	for _, dir := range slices.Compact([]string{dir, os.TempDir()}) {
		disk.Sweep(dir, disk.TempPrefix)
	}
}

// New makes a file, a port on loopback and an abstract socket.
func New() (_ *Set, err error) {
	nonce := disk.Nonce()
	s := &Set{plan: evidence.Plan{
		Canaries: evidence.Canaries{
			Nonce: nonce,
			// Readable by anyone, so that only the lack of a mount keeps a probe from it.
			File:   filepath.Join(dir, disk.TempPrefix+nonce),
			Socket: "@sandboxrun-canary-" + nonce,
		},
		Namespaces: map[string]string{},
	}}
	defer func() {
		if err != nil {
			s.Close()
			err = fmt.Errorf("making the probes' canaries on the host: %w", err)
		}
	}()
	if err := s.place(s.plan.Canaries.File); err != nil {
		return nil, err
	}
	// A connection completes in the backlog, so nothing needs to accept.
	port, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	s.undo = append(s.undo, func() { _ = port.Close() })
	if address, ok := port.Addr().(*net.TCPAddr); ok {
		s.plan.Canaries.Port = address.Port
	}
	if runtime.GOOS != "linux" {
		return s, nil
	}
	socket, err := net.Listen("unix", s.plan.Canaries.Socket)
	if err != nil {
		return nil, err
	}
	s.undo = append(s.undo, func() { _ = socket.Close() })
	return s, s.readSelf()
}

func (s *Set) place(path string) error {
	remove, err := disk.TempFile(path, s.plan.Canaries.Nonce)
	if err == nil {
		s.undo = append(s.undo, remove)
	}
	return err
}

// Mark puts the nonce in a workdir, to show that the engine mounted this
// directory and no namesake.
func (s *Set) Mark(workdir string) error {
	return s.place(filepath.Join(workdir, evidence.NoncePrefix+s.plan.Canaries.Nonce))
}

// Unmark removes the marks of dead runners.
func Unmark(workdir string) { disk.Sweep(workdir, evidence.NoncePrefix) }

// readSelf records the runner's own namespaces and kernel filesystems, which
// make it a canary too.
func (s *Set) readSelf() error {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	s.plan.BootID = strings.TrimSpace(string(bootID))
	for _, kind := range []string{"cgroup", "ipc", "mnt", "net", "pid", "uts"} {
		link, linkErr := os.Readlink("/proc/self/ns/" + kind)
		s.plan.Namespaces[kind] = link
		err = errors.Join(err, linkErr)
	}
	for _, point := range []string{"/proc", "/sys", "/sys/fs/cgroup", "/dev", "/dev/pts", "/dev/mqueue", "/dev/shm", "/tmp"} {
		if id, err := identify(point); err == nil {
			s.plan.Filesystems = append(s.plan.Filesystems, fmt.Sprintf("%d:%d", unix.Major(id.Device), unix.Minor(id.Device)))
		}
	}
	root, rootErr := identify("/")
	s.plan.Root = root
	return errors.Join(err, rootErr)
}

func identify(path string) (evidence.FileID, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return evidence.FileID{Device: uint64(stat.Dev), Inode: stat.Ino}, err //nolint:unconvert // Dev is 32 bits on macOS.
}

// Plan returns a plan that holds the canaries and the model's key.
func (s *Set) Plan() evidence.Plan {
	plan := s.plan
	for _, name := range evidence.KeyVariables {
		// A stand-in as short as "x" would be found in any variable.
		if key := os.Getenv(name); len(key) >= 12 {
			plan.Secrets = append(plan.Secrets, key)
		}
	}
	return plan
}

// Close removes the canaries.
func (s *Set) Close() {
	for _, undo := range s.undo {
		undo()
	}
}
