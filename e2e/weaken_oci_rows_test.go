package e2e

import (
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// The command never runs in these containers, so those without a limit hold only the probe.
func bundleRows() []bundleRow {
	rows := slices.Concat(bundleLimits, bundleNamespaces, bundleProcess, bundleMounts)
	for call, probe := range callProbes {
		rows = append(rows, bundleRow{"our seccomp and " + call, probe, func(b *bundle) { b.Linux.Seccomp = profileAllowing(call) }})
	}
	if !onCgroupV2() {
		rows = append(rows,
			bundleRow{"OOM killer off", "limits.priority", func(b *bundle) { b.limits().Memory.DisableOOMKiller = new(true) }},
			bundleRow{"every device allowed", "filesystem.devices", func(b *bundle) { b.limits().Devices[0].Allow = true }},
		)
	}
	return rows
}

var bundleLimits = []bundleRow{
	{"no memory limit", "limits.memory limits.host-view", func(b *bundle) { b.limits().Memory = nil }},
	{"more memory", "limits.memory", func(b *bundle) { *b.limits().Memory.Limit += 1 << 20; *b.limits().Memory.Swap += 1 << 20 }},
	{"swap", "limits.swap", func(b *bundle) { *b.limits().Memory.Swap = -1 }},
	{"no process limit", "limits.pids limits.host-view", func(b *bundle) { b.limits().Pids = nil }},
	{"one more process", "limits.pids", func(b *bundle) { *b.limits().Pids.Limit++ }},
	{"no CPU limit", "limits.cpu limits.host-view", func(b *bundle) { b.limits().CPU = nil }},
	{"same quota in a shorter period", "limits.cpu", func(b *bundle) { *b.limits().CPU.Period /= 2 }},
	{"CPU shares", "limits.priority", func(b *bundle) { b.limits().CPU.Shares = new(uint64(262144)) }},
	{"larger shm", "limits.scratch", func(b *bundle) { b.mount("/dev/shm").Options = []string{"mode=1777", "size=500m"} }},
	{"unbounded tmp", "limits.scratch", func(b *bundle) { b.mount("/tmp").Options = []string{"mode=1777"} }},
	{"longer time limit", "limits.time", func(b *bundle) { b.Process.Args[2] += "1m" }},
}

var bundleNamespaces = []bundleRow{
	{"host network", "network.namespace network.sockets network.host-port network.host-socket", func(b *bundle) {
		b.share(specs.NetworkNamespace)
		b.Linux.Sysctl = nil
	}},
	{"another network", "network.interfaces network.routes", (*bundle).joinNeighbour},
	{"no name server", "network.allowlist", func(b *bundle) { b.Linux.Sysctl = nil }},
	{"outside name server", "network.names", func(b *bundle) {
		b.bind(b.user.write(b.directory()+"/resolv.conf", "nameserver 192.0.2.53\n"), "/etc/resolv.conf", "ro")
	}},
	{"host PID namespace", "kernel.processes", func(b *bundle) { b.share(specs.PIDNamespace) }},
	{"host IPC", "kernel.namespaces", func(b *bundle) { b.share(specs.IPCNamespace) }},
	{"host UTS", "kernel.namespaces", func(b *bundle) { b.share(specs.UTSNamespace); b.Hostname = "" }},
	{"host cgroup namespace", "kernel.namespaces", func(b *bundle) { b.share(specs.CgroupNamespace) }},
}

var bundleProcess = []bundleRow{
	{"root", "identity.user", func(b *bundle) { b.Process.User = specs.User{} }},
	{"another user", "identity.user filesystem.owner", func(b *bundle) { b.Process.User = specs.User{UID: 4242, GID: 4242} }},
	{"root's group", "identity.groups", func(b *bundle) { b.Process.User.AdditionalGids = []uint32{0} }},
	{"a capability", "identity.capabilities", func(b *bundle) { b.grant("CAP_CHOWN") }},
	{"a capability in bounds", "identity.capabilities", func(b *bundle) { b.Process.Capabilities.Bounding = []string{"CAP_CHOWN"} }},
	{"new privileges", "identity.no-new-privileges", func(b *bundle) { b.Process.NoNewPrivileges = false }},
	{"seccomp off", "kernel.seccomp", func(b *bundle) { b.Linux.Seccomp = nil }},
	{"seccomp that allows", "kernel.setuid-modes kernel.other-calls", func(b *bundle) {
		b.Linux.Seccomp.DefaultAction, b.Linux.Seccomp.DefaultErrnoRet = specs.ActAllow, nil
	}},
	{"another PID 1", "kernel.processes kernel.guest-sealed", func(b *bundle) { b.wrap(`"$@"; true`) }},
	{"another program", "kernel.engine", func(b *bundle) { b.Process.Args = []string{"echo", "all is well"} }},
	{"a variable", "secrets.environment", func(b *bundle) { b.setenv("DEPLOY_TOKEN=fake") }},
	{"the model's key", "secrets.model-key", func(b *bundle) { b.setenv("ANTHROPIC_API_KEY=fake") }},
	{"hooks switched off", "settings.variables", func(b *bundle) { b.setenv("CLAUDE_CODE_SIMPLE=1") }},
	{"an open file", "secrets.descriptors", func(b *bundle) { b.wrap(`exec "$@" 7</etc/passwd`) }},
}

var bundleMounts = []bundleRow{
	{"writable root", "filesystem.root settings.managed", func(b *bundle) { b.Root.Readonly = false }},
	{"an extra bind", "filesystem.mounts", func(b *bundle) { b.bind(b.directory(), "/mnt") }},
	{"a bind in the workdir", "filesystem.mounts", func(b *bundle) { b.bind(b.directory(), "/workspace/src", "ro") }},
	{"the host's temporary files", "filesystem.host-file filesystem.mounts", func(b *bundle) {
		b.unmount("/tmp")
		b.bind(os.TempDir(), "/tmp", "ro")
	}},
	{"noexec /tmp", "filesystem.scratch", func(b *bundle) { b.mount("/tmp").Options = append(b.mount("/tmp").Options, "noexec") }},
	{"another workdir", "filesystem.workdir", func(b *bundle) { b.mount("/workspace").Source = b.directory() }},
	{"shared propagation", "filesystem.propagation", func(b *bundle) { b.mount("/workspace").Options = []string{"bind", "shared"} }},
	{"a hidden file shown", "rules.path", func(b *bundle) { b.unmount("/workspace/.env") }},
	{"another file as the mask", "rules.path", func(b *bundle) {
		b.mount("/workspace/.env").Source = b.user.write(b.directory()+"/empty", "")
	}},
	{"a protected folder writable", "rules.path", func(b *bundle) {
		b.mount("/workspace/tests").Options = []string{"bind", "private"}
	}},
	{"HOME from the host", "filesystem.mounts filesystem.home settings.home", func(b *bundle) {
		b.mount("/home/sandbox").Source = b.directory(".bashrc")
	}},
	{"other managed settings", "settings.managed", func(b *bundle) {
		b.bind(b.directory("managed-settings.json"), "/etc/claude-code", "ro")
	}},
	{"mounted secrets", "secrets.credentials", func(b *bundle) { b.bind(b.directory("secrets/key"), "/run", "ro") }},
	{"a device", "filesystem.devices", func(b *bundle) {
		b.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/other", Type: "c", Major: 1, Minor: 5}}
	}},
	{"nothing masked", "filesystem.kernel-masked", func(b *bundle) { b.Linux.MaskedPaths = nil }},
	{"crun's mask with a file in it", "filesystem.mounts filesystem.kernel-masked", func(b *bundle) {
		b.maskLikeCrun("/sys/firmware", ".empty-directory/secret", "ro")
	}},
	{"crun's mask with a file, where we mask nothing", "filesystem.mounts", func(b *bundle) {
		b.maskLikeCrun("/sys/kernel", ".empty-directory/secret", "ro")
	}},
	{"crun's mask writable", "filesystem.mounts filesystem.kernel-masked", func(b *bundle) {
		b.maskLikeCrun("/sys/firmware", ".empty-directory", "rw")
	}},
	{"another empty directory as a mask", "filesystem.mounts", func(b *bundle) { b.maskLikeCrun("/sys/firmware", "spool", "ro") }},
	{"crun's mask elsewhere", "filesystem.mounts", func(b *bundle) { b.maskLikeCrun("/mnt", ".empty-directory", "ro") }},
	{"writable kernel settings", "filesystem.kernel-read-only", func(b *bundle) { b.Linux.ReadonlyPaths = nil }},
	{"writable cgroups", "filesystem.kernel-read-only", func(b *bundle) { b.mount("/sys/fs/cgroup").Options = nil }},
}
