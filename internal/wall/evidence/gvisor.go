package evidence

// GVisor is the runtime whose sandboxes have a kernel of their own.
const GVisor = "runsc"

// Sentry is the host's view of a gVisor sandbox. Inside, its kernel, the sentry,
// shows no cgroup, and shows every mount as the root of a filesystem with its
// own numbers. So those facts are read from the host's side of it.
type Sentry struct {
	// Name and Status are the sentry's, as a process of the host.
	Name, Status string
	// Namespaces are the sentry's on the host, by kind.
	Namespaces map[string]string
	// Files has its cgroup, under the names of CgroupFiles, and OOMScoreFile.
	Files map[string]string
	// Mounts is the mountinfo of the gofer, which serves all of the sandbox's
	// files, and IDs says which file of the host it serves at a path.
	Mounts string
	IDs    map[string]FileID
}

// OOMScoreFile is negative for a PID 1 that the OOM killer spares.
const OOMScoreFile = "/proc/1/oom_score_adj"

// GVisorNote is in the report of a gVisor sandbox.
const GVisorNote = "The sandbox runs on gVisor's kernel. Its limits, and the sources of its mounts, were read on the host. " +
	"The limits count gVisor's own memory and threads, and to exceed one ends the whole sandbox. " +
	"So can any process in it, by killing PID 1."
