//go:build integration

package seccomp_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/seccomp"
)

const callerVariable = "SECCOMP_TEST_CALLER"

// A call is harmless when it gets through: most have an invalid argument.
type call struct {
	name   string
	number uintptr
	args   [4]uintptr
	want   syscall.Errno // under the profile
}

var ownLimit unix.Rlimit

const badFD, badAddress = ^uintptr(0), uintptr(1)

var calls = append([]call{
	{"unshare", unix.SYS_UNSHARE, [4]uintptr{0}, unix.ENOSYS},
	{"setns", unix.SYS_SETNS, [4]uintptr{badFD}, unix.ENOSYS},
	{"mount", unix.SYS_MOUNT, [4]uintptr{}, unix.ENOSYS},
	{"fsopen", unix.SYS_FSOPEN, [4]uintptr{}, unix.ENOSYS},
	{"chroot", unix.SYS_CHROOT, [4]uintptr{}, unix.ENOSYS},
	{"ptrace", unix.SYS_PTRACE, [4]uintptr{unix.PTRACE_PEEKDATA}, unix.ENOSYS},
	{"process_vm_readv", unix.SYS_PROCESS_VM_READV, [4]uintptr{}, unix.ENOSYS},
	{"pidfd_getfd", unix.SYS_PIDFD_GETFD, [4]uintptr{badFD}, unix.ENOSYS},
	{"bpf", unix.SYS_BPF, [4]uintptr{badFD}, unix.ENOSYS},
	{"io_uring_setup", unix.SYS_IO_URING_SETUP, [4]uintptr{}, unix.ENOSYS},
	{"keyctl", unix.SYS_KEYCTL, [4]uintptr{badFD}, unix.ENOSYS},
	{"clone3", unix.SYS_CLONE3, [4]uintptr{}, unix.ENOSYS},
	{"openat2", unix.SYS_OPENAT2, [4]uintptr{badFD}, unix.ENOSYS},
	// CLONE_THREAD without CLONE_SIGHAND is invalid, so no child is made.
	{"clone", unix.SYS_CLONE, [4]uintptr{unix.CLONE_THREAD}, unix.EINVAL},
	{"clone user", unix.SYS_CLONE, [4]uintptr{unix.CLONE_THREAD | unix.CLONE_NEWUSER}, unix.EPERM},
	{"clone net", unix.SYS_CLONE, [4]uintptr{unix.CLONE_THREAD | unix.CLONE_NEWNET}, unix.ENOSYS},
	{"fchmod", unix.SYS_FCHMOD, [4]uintptr{badFD, 0o1777}, unix.EBADF},
	{"fchmod setuid", unix.SYS_FCHMOD, [4]uintptr{badFD, 0o4755}, unix.EPERM},
	{"fchmod setgid", unix.SYS_FCHMOD, [4]uintptr{badFD, 0o2755}, unix.EPERM},
	{"fchmod both, high bits", unix.SYS_FCHMOD, [4]uintptr{badFD, 1<<32 | 0o6755}, unix.EPERM},
	{"fchmodat setuid", unix.SYS_FCHMODAT, [4]uintptr{badFD, 0, 0o4755}, unix.EPERM},
	{"mknodat", unix.SYS_MKNODAT, [4]uintptr{badFD, 0, unix.S_IFIFO | 0o644}, unix.EFAULT},
	{"mknodat setuid", unix.SYS_MKNODAT, [4]uintptr{badFD, 0, unix.S_IFREG | 0o4755}, unix.EPERM},
	{"openat", unix.SYS_OPENAT, [4]uintptr{badFD, 0, unix.O_CREAT, 0o755}, unix.EFAULT},
	{"openat, unused mode", unix.SYS_OPENAT, [4]uintptr{badFD, 0, unix.O_RDONLY, 0o6755}, unix.EFAULT},
	{"openat setuid", unix.SYS_OPENAT, [4]uintptr{badFD, 0, unix.O_CREAT, 0o4755}, unix.ENOSYS},
	{"openat tmpfile setgid", unix.SYS_OPENAT, [4]uintptr{badFD, 0, unix.O_TMPFILE | unix.O_RDWR, 0o2755}, unix.ENOSYS},
	{"prlimit set own", unix.SYS_PRLIMIT64, [4]uintptr{0, unix.RLIMIT_CORE, badAddress}, unix.EFAULT},
	{"prlimit read 1", unix.SYS_PRLIMIT64, [4]uintptr{1, unix.RLIMIT_CORE, 0, uintptr(unsafe.Pointer(&ownLimit))}, 0},
	{"prlimit set 1", unix.SYS_PRLIMIT64, [4]uintptr{1, unix.RLIMIT_CORE, badAddress}, unix.ENOSYS},
	{"prlimit set a thread", unix.SYS_PRLIMIT64, [4]uintptr{2, unix.RLIMIT_CORE, badAddress}, unix.ENOSYS},
	{"unix", unix.SYS_SOCKET, [4]uintptr{unix.AF_UNIX, unix.SOCK_SEQPACKET}, 0},
	{"tcp", unix.SYS_SOCKET, [4]uintptr{unix.AF_INET, unix.SOCK_STREAM | unix.SOCK_CLOEXEC}, 0},
	{"udp", unix.SYS_SOCKET, [4]uintptr{unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_UDP}, 0},
	{"netlink route", unix.SYS_SOCKET, [4]uintptr{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, 0},
	// An unknown flag in the type stops the kernel before it looks for a module.
	{"vsock", unix.SYS_SOCKET, [4]uintptr{unix.AF_VSOCK, unix.SOCK_STREAM | 0x10}, unix.ENOSYS},
	{"vsock, high bits", unix.SYS_SOCKET, [4]uintptr{1<<32 | unix.AF_VSOCK, unix.SOCK_STREAM | 0x10}, unix.ENOSYS},
	{"alg", unix.SYS_SOCKET, [4]uintptr{unix.AF_ALG, unix.SOCK_SEQPACKET | 0x10}, unix.ENOSYS},
	{"sctp", unix.SYS_SOCKET, [4]uintptr{unix.AF_INET, unix.SOCK_SEQPACKET | 0x10}, unix.ENOSYS},
	{"netfilter", unix.SYS_SOCKET, [4]uintptr{unix.AF_NETLINK, unix.SOCK_RAW | 0x10, unix.NETLINK_NETFILTER}, unix.ENOSYS},
}, legacyCalls...)

func TestMain(m *testing.M) {
	if os.Getenv(callerVariable) == "" {
		os.Exit(m.Run())
	}
	for _, c := range calls {
		_, _, errno := syscall.Syscall6(c.number, c.args[0], c.args[1], c.args[2], c.args[3], 0, 0)
		fmt.Println(c.outcome(errno))
	}
}

func (c call) outcome(errno syscall.Errno) string { return c.name + ": " + unix.ErrnoName(errno) }

func TestKernelEnforcesProfile(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	output := confined(t, callerVariable+"=1 "+self, self)

	var want []string
	for _, c := range calls {
		want = append(want, c.outcome(c.want))
	}
	assert.Equal(t, strings.Join(want, "\n")+"\n", output)
}

func TestToolsWork(t *testing.T) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	root := strings.TrimSpace(string(goroot))
	node, err := exec.LookPath("node")
	require.NoError(t, err)
	node, err = filepath.EvalSymlinks(node)
	require.NoError(t, err)
	script, err := os.ReadFile("testdata/tools.sh")
	require.NoError(t, err)

	// The whole of Node's prefix, since its libraries may lie there.
	prefix := filepath.Dir(filepath.Dir(node))
	output := confined(t, fmt.Sprintf("PATH=%s/bin:%s:$PATH\n%s", root, filepath.Dir(node), script), root, prefix)
	assert.Equal(t, "git first\npython [1, 2]\nnode served\ngo 3\n", output)
}

// confined runs a script under the profile, as Docker gets it, with the host's
// own programs and the extra paths read-only.
func confined(t *testing.T, script string, extra ...string) string {
	t.Helper()
	var profile specs.LinuxSeccomp
	require.NoError(t, json.Unmarshal([]byte(seccomp.DockerJSON()), &profile))
	require.Equal(t, seccomp.Profile(), &profile)

	spec := specs.Spec{
		Version: specs.Version,
		Root:    &specs.Root{Path: "rootfs", Readonly: true},
		Process: &specs.Process{
			Args:            []string{"timeout", "300", "bash", "-ec", script},
			Env:             []string{"PATH=/usr/bin:/bin", "HOME=/tmp"},
			Cwd:             "/tmp",
			NoNewPrivileges: true,
			Capabilities:    &specs.LinuxCapabilities{},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs"},
			{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs", Options: []string{"size=256m"}},
		},
		Linux: &specs.Linux{
			Seccomp: &profile,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace},
			},
			Resources: &specs.LinuxResources{
				Memory: &specs.LinuxMemory{Limit: new(int64(2 << 30))},
				Pids:   &specs.LinuxPids{Limit: new(int64(512))},
			},
		},
	}
	system, err := filepath.Glob("/lib*")
	require.NoError(t, err)
	for _, path := range append(append(system, "/usr", "/bin"), extra...) {
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: path, Source: path, Options: []string{"bind", "ro"}})
	}
	bundle := t.TempDir()
	config, err := json.Marshal(spec)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(bundle, "config.json"), config, 0o600))
	require.NoError(t, os.Mkdir(filepath.Join(bundle, "rootfs"), 0o755))

	id := fmt.Sprint("seccomp-test-", os.Getpid())
	output, err := exec.Command("runc", "--root", t.TempDir(), "run", "--bundle", bundle, id).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}
