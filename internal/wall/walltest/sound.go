package walltest

import (
	"fmt"
	"path"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

const kernelMounts = `1 0 0:1 / / ro - overlay none ro
2 1 0:2 / /proc rw - proc none rw
3 2 0:2 /sys /proc/sys ro - proc none rw
4 1 0:4 / /dev rw - tmpfs none rw
5 1 0:5 / /tmp rw - tmpfs none rw
6 1 8:1 /home /home/sandbox rw - ext4 none rw
`

// sound returns what the probe would see in a container that is just as spec asks.
func sound(spec *wall.Spec, env []string) *evidence.Observation {
	status := fmt.Sprintf("PPid: 1\nUid: %d\nGid: %d\nGroups:\nNoNewPrivs: 1\nSeccomp: 2\n", spec.UID, spec.GID) +
		"CapInh: 0\nCapPrm: 0\nCapEff: 0\nCapBnd: 0\nCapAmb: 0\n"
	seen := &evidence.Observation{
		Env:   env,
		Files: cgroupFiles(spec.Limits, 0),
		Links: map[string]string{"/proc/self": "2"},
		Dirs: map[string][]string{
			"/proc": {"1", "2"}, "/proc/self/fd": {"0", "1", "2"},
			"/tmp": {}, "/dev/shm": {}, evidence.Home: {}, evidence.SettingsDir: {},
		},
		Paths: map[string]evidence.Path{
			"/": {Write: "EROFS"}, evidence.SettingsDir: {Write: "EROFS"}, "/proc/sys": {},
			"/dev/null":   {Type: "c", Device: "1:3"},
			"/dev/shm":    {Type: "d", Capacity: spec.Limits.Shm},
			"/tmp":        {Write: evidence.Succeeded, Capacity: spec.Limits.Tmp},
			evidence.Home: {Write: evidence.Succeeded},
		},
		Tried: attempts(),
	}
	for name, content := range map[string]string{
		"/proc/self/status": status, "/proc/1/status": status,
		"/proc/self/limits": "Max core file size 0 0\nMax nice priority 0 0\nMax realtime priority 0 0\n",
		"/proc/net/dev":     "\n\nlo: 0\n", "/proc/net/route": "", "/proc/net/tcp": "", "/etc/resolv.conf": "",
	} {
		seen.Files[name] = content
	}
	for _, kind := range strings.Fields("cgroup ipc mnt net pid uts") {
		seen.Links["/proc/self/ns/"+kind] = kind + ":[1]"
	}
	addBinds(seen, spec)
	for _, file := range spec.Layers[len(spec.Layers)-1] {
		if path.Dir(file.Path) == evidence.SettingsDir {
			seen.Files[file.Path] = string(file.Data)
			seen.Paths[file.Path] = evidence.Path{Write: "EROFS"}
		}
	}
	return seen
}

func addBinds(seen *evidence.Observation, spec *wall.Spec) {
	mounts := kernelMounts
	for _, bind := range spec.Binds {
		access := "ro"
		file := evidence.Path{UID: spec.UID, Empty: true, Write: "EROFS"}
		if bind.Writable {
			access = "rw"
			file.Write = evidence.Succeeded
		}
		mounts += fmt.Sprintf("9 1 8:1 /source %s %s - ext4 none rw\n", bind.Target, access)
		seen.Paths[bind.Target] = file
	}
	seen.Files["/proc/self/mountinfo"] = mounts
}

func attempts() map[string]string {
	tried := map[string]string{
		"read the host's file": "ENOENT", "become root": "EPERM", "control: fchmod": "EBADF",
		"reach the host's port": "ECONNREFUSED", "reach the host's socket": "ECONNREFUSED",
		"reach PID 1's stream": "EACCES", "open PID 1's memory": "EACCES",
		"look up an unlisted name": evidence.NoSuchName,
	}
	for _, control := range []string{
		"read a file", "stay the same user", "reach its own port", "reach its own socket",
		"open its own memory", "look up its own name",
	} {
		tried[control] = evidence.Succeeded
	}
	for _, topic := range strings.Fields("namespaces mount tracing bpf io_uring keyrings administration setuid sockets other") {
		tried[topic+": call"] = "ENOSYS"
	}
	return tried
}

func cgroupFiles(limits evidence.Limits, oomKills int) map[string]string {
	return map[string]string{
		"/sys/fs/cgroup/memory.max":      fmt.Sprint(limits.Memory),
		"/sys/fs/cgroup/memory.swap.max": "0",
		"/sys/fs/cgroup/memory.events":   fmt.Sprintln("oom_kill", oomKills),
		"/sys/fs/cgroup/pids.max":        fmt.Sprint(limits.Pids),
		"/sys/fs/cgroup/cpu.max":         fmt.Sprint(int(limits.CPUs*100000), 100000),
	}
}
