package oci

import (
	"bytes"
	"os"
	"os/exec"
)

// relaxUmask starts a runtime under the usual umask. Under a strict one it would
// make cgroup directories in which the probe cannot read the limits.
func relaxUmask(cmd *exec.Cmd) {
	status, _ := os.ReadFile("/proc/self/status") // umask(2) cannot read it without changing it
	if !bytes.Contains(status, []byte("\nUmask:\t0022\n")) {
		cmd.Path = "/bin/sh"
		cmd.Args = append([]string{"sh", "-c", `umask 022 && exec "$@"`, "sh"}, cmd.Args...)
	}
}
