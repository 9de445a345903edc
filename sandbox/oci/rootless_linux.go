package oci

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// For a user who is not root there are two user namespaces:
//
//	host              the runtime's    the sandbox's
//	the user          0                the user
//	a subordinate id  1                0, which no process keeps
//
// runc demands that the sandbox's has a root, hence the subordinate id. And it
// drops the user's supplementary groups only when it is root itself, hence the
// namespace around it.
type subordinateIDs struct{ uid, gid string }

func findSubordinateIDs() (*subordinateIDs, error) {
	if _, err := exec.LookPath("newuidmap"); err != nil {
		return nil, fmt.Errorf("without root the oci engine needs newuidmap (on Debian: apt install uidmap): %w", err)
	}
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	ids := &subordinateIDs{uid: firstSubordinate("/etc/subuid", me), gid: firstSubordinate("/etc/subgid", me)}
	if ids.uid == "" || ids.gid == "" {
		return nil, fmt.Errorf("/etc/subuid or /etc/subgid has no range for %[1]s: add one that no other user has, "+
			"as in 'sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 %[1]s'", me.Username)
	}
	return ids, nil
}

func firstSubordinate(file string, me *user.User) string {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(line, ":"); len(fields) == 3 && (fields[0] == me.Username || fields[0] == me.Uid) {
			return fields[1]
		}
	}
	return ""
}

func sandboxMappings(id int) []specs.LinuxIDMapping {
	return []specs.LinuxIDMapping{{ContainerID: 0, HostID: 1, Size: 1}, {ContainerID: uint32(id), HostID: 0, Size: 1}}
}

// start starts cmd as root of a new user namespace. Only the setuid helpers can
// write its maps, and only an exec after that gives capabilities, so a shell
// waits in between.
func (ids *subordinateIDs) start(cmd *exec.Cmd) error {
	wait, release, err := os.Pipe()
	if err != nil {
		return err
	}
	defer wait.Close()
	defer release.Close()
	script := fmt.Sprintf(`read -r _ <&%[1]d && exec "$@" %[1]d<&-`, 3+len(cmd.ExtraFiles))
	cmd.ExtraFiles = append(cmd.ExtraFiles, wait)
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", script, "sh"}, cmd.Args...)
	// runc enters its own mount namespace again to open a bind's source, and must own it for that.
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("no user namespace could be made (%w): %s", err, namespaceFix)
	}

	pid := strconv.Itoa(cmd.Process.Pid)
	for _, args := range [][]string{
		{"newuidmap", pid, "0", strconv.Itoa(os.Geteuid()), "1", "1", ids.uid, "1"},
		{"newgidmap", pid, "0", strconv.Itoa(os.Getegid()), "1", "1", ids.gid, "1"},
	} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			release.Close()
			_ = cmd.Wait()
			return fmt.Errorf("%s: %w: %s: %s", args[0], err, strings.TrimSpace(string(output)), namespaceFix)
		}
	}
	_, _ = release.WriteString("\n") // If the shell has died, waiting for cmd tells.
	return nil
}
