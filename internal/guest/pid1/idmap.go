//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func init() {
	subcommands["idmap"] = idmap
	subcommands["hold"] = hold
}

// hold waits for the end of stdin.
func hold([]string) error {
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// idmap runs on the host, as root. It reads paths from stdin, each ended by a
// NUL, up to an empty one. It binds the Nth at DIR/N, with root's files shown
// as ID's, and prints a line. When stdin ends it unmounts them. Being a process
// of its own, it does so even if the runner is killed.
func idmap(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: idmap ID DIR")
	}
	id, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	userns, err := newUserNamespace(id)
	if err != nil {
		return fmt.Errorf("making a user namespace: %w", err)
	}
	dir := args[1]
	lock, err := claim(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer release(dir)
	sources := bufio.NewReader(os.Stdin)
	for n := 0; ; n++ {
		source, err := sources.ReadString(0)
		if err != nil {
			return err
		}
		source = strings.TrimSuffix(source, "\x00")
		if source == "" {
			break
		}
		if err := bindMapped(source, filepath.Join(dir, strconv.Itoa(n)), userns); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	// Unlike os.Stdout, a bare write does not die of SIGPIPE before the unmount.
	if _, err := unix.Write(1, []byte("\n")); err != nil {
		return err
	}
	return hold(nil)
}

// claim makes dir and locks it. Its siblings that nobody has locked were left
// by helpers that were killed, and it releases those.
func claim(dir string) (*os.File, error) {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	all, err := openLocked(parent, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	siblings, _ := all.Readdirnames(0)
	for _, name := range siblings {
		if dead, err := openLocked(filepath.Join(parent, name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			release(dead.Name())
			_ = dead.Close()
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	return openLocked(dir, unix.LOCK_EX)
}

func openLocked(path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// release never removes a tree: if an unmount failed, that would be the user's.
func release(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		target := filepath.Join(dir, entry.Name())
		_ = unix.Unmount(target, unix.MNT_DETACH)
		_ = os.Remove(target)
	}
	_ = os.Remove(dir)
}

// newUserNamespace returns a namespace that swaps 0 and id, and maps the others to
// themselves: files of an unmapped owner could not even be deleted.
func newUserNamespace(id int) (*os.File, error) {
	mapping := []syscall.SysProcIDMap{
		{ContainerID: 0, HostID: id, Size: 1},
		{ContainerID: 1, HostID: 1, Size: id - 1},
		// gVisor makes each file as root, and then gives it to the sandbox's user.
		{ContainerID: id, HostID: 0, Size: 1},
		{ContainerID: id + 1, HostID: id + 1, Size: math.MaxInt32 - id},
	}
	holder := exec.Command("/proc/self/exe", "hold")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: mapping, GidMappings: mapping}
	if _, err := holder.StdinPipe(); err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	defer func() {
		_ = holder.Process.Kill()
		_ = holder.Wait()
	}()
	return os.Open("/proc/" + strconv.Itoa(holder.Process.Pid) + "/ns/user")
}

func bindMapped(source, target string, userns *os.File) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(target, 0o700)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("open_tree: %w", err)
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{
		Attr_set:    unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV,
		Propagation: unix.MS_PRIVATE,
		Userns_fd:   uint64(userns.Fd()),
	}); err != nil {
		return fmt.Errorf("mount_setattr: %w", err)
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
