package oci

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// runtimeTimeout bounds what a healthy runtime does in milliseconds.
const runtimeTimeout = time.Minute

// program is an OCI runtime.
type program struct {
	Path string `json:"path"`
	// Name and Version are what it says of itself, so a wrapper counts as what it wraps.
	Name    string `json:"name"`
	Version string `json:"version"`
}

func (p program) isGVisor() bool { return p.Name == evidence.GVisor }

var versionLine = regexp.MustCompile(`^(runc|crun|runsc) version (\S+)`)

func findProgram(ctx context.Context, name string) (program, error) {
	path, err := lookPath(name)
	if err != nil {
		return program{}, err
	}
	text, err := versionOf(ctx, path)
	found := versionLine.FindStringSubmatch(text)
	if err != nil || found == nil {
		return program{}, fmt.Errorf("%s is not runc, crun or runsc (its --version says %.100q): name one of those with --runtime",
			path, text)
	}
	return program{Path: path, Name: found[1], Version: found[2]}, nil
}

func lookPath(name string) (string, error) {
	if strings.Contains(name, "/") {
		if _, err := exec.LookPath(name); err != nil {
			return "", fmt.Errorf("%w: give --runtime the path of runc, crun or runsc", err)
		}
		return filepath.Abs(name)
	}
	names := []string{name}
	if name == "" {
		names = []string{"runc", "crun"}
	}
	for _, name := range names {
		// Debian puts runc where only root's PATH looks.
		for _, candidate := range []string{name, "/usr/sbin/" + name} {
			if path, err := exec.LookPath(candidate); err == nil {
				return path, nil
			}
		}
	}
	if !slices.Contains([]string{"runc", "crun", "runsc"}, names[0]) {
		return "", fmt.Errorf("the runtime %s is not installed: give --runtime runc, crun or runsc, or the path of one", name)
	}
	return "", fmt.Errorf("the runtime %[1]s is not installed: install it (on Debian: apt install %[1]s)", names[0])
}

// versionOf remembers the answer until the file changes: asking would add a
// tenth to each start.
func versionOf(ctx context.Context, path string) (string, error) {
	dir, err := disk.CacheDir("runtimes", "v1")
	if err != nil {
		return "", err
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return "", err
	}
	saved := filepath.Join(dir, fmt.Sprintf("%.16x", sha256.Sum256(fmt.Append(nil, path, stat.Ino, stat.Ctim))))
	if text, err := os.ReadFile(saved); err == nil && versionLine.Match(text) {
		return string(text), nil
	}
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env = runtimeEnv()
	text, err := cmd.Output()
	if err == nil {
		_ = renameio.WriteFile(saved, text, 0o600, renameio.WithTempDir(dir))
	}
	return string(text), err
}

// runtimeEnv leaves out the model's key, and LISTEN_FDS and NOTIFY_SOCKET, on
// which a runtime passes descriptors and a socket into the container.
func runtimeEnv() []string {
	env := []string{}
	for _, name := range []string{"PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// explanations turn a runtime's complaint into what to do about it.
var explanations = []struct{ complaint, fix string }{
	{"hybrid mode", "crun does not work on this machine's mix of cgroup v1 and v2: use --runtime runc"},
	{"eBPF not supported", "this build of crun cannot limit devices on cgroup v2: use --runtime runc, or your distribution's crun"},
	{"-keep", "this runtime is too old: install runc 1.1 or later"},
	{"namespace", namespaceFix},
	{"cgroup", "the runtime could not set the limits: check that they fit within the runner's own, and that it may make cgroups " +
		"(in a container, that takes --privileged)"},
}

const namespaceFix = "this machine may restrict namespaces: see the sysctls user.max_user_namespaces, " +
	"kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, or use sudo or --engine docker"

func explain(complaint string) string {
	for _, e := range explanations {
		if strings.Contains(complaint, e.complaint) {
			return e.fix
		}
	}
	return "'sandboxrun doctor' checks this machine"
}
