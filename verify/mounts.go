package verify

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// mount is a line of mountinfo; see proc_pid_mountinfo(5).
type mount struct {
	device, root, point, fstype string
	options, propagation        []string
}

func parseMounts(text string) (mounts []mount) {
	for line := range strings.Lines(text) {
		// Not Fields: the kernel leaves other white space in names as it is.
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		end := slices.Index(fields, "-")
		if end < 6 || end+1 >= len(fields) {
			// Kept, so that the accounting fails on it.
			mounts = append(mounts, mount{point: "unreadable line " + strings.TrimSpace(line)})
			continue
		}
		mounts = append(mounts, mount{
			device:      fields[2],
			root:        unescape(fields[3]),
			point:       unescape(fields[4]),
			options:     strings.Split(fields[5], ","),
			propagation: fields[6:end],
			fstype:      fields[end+1],
		})
	}
	return mounts
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func (m mount) has(option string) bool { return slices.Contains(m.options, option) }
func (m mount) readOnly() bool         { return m.has("ro") }

// fresh reports whether m is the whole of a filesystem of this type, rather
// than a bind of some directory in one.
func (m mount) fresh(fstype string) bool { return m.fstype == fstype && m.root == "/" }

func (m mount) String() string {
	access := "writable"
	if m.readOnly() {
		access = "read-only"
	}
	return m.point + " (" + access + " " + m.fstype + " from " + m.root + ")"
}

func under(p, dir string) bool { return p == dir || strings.HasPrefix(p, dir+"/") }

// kernelMounts are the filesystems that every container gets.
var kernelMounts = map[string]string{
	"/proc": "proc", "/sys": "sysfs", "/dev": "tmpfs", "/dev/pts": "devpts", "/dev/mqueue": "mqueue",
	"/dev/shm": "tmpfs", "/tmp": "tmpfs",
}

// crunEmptyDirectory is what crun 1.24 and later binds over a masked directory.
const crunEmptyDirectory = ".empty-directory"

// isMask reports whether m hides what is under it and shows nothing else: it is
// /dev/null, or an empty and read-only directory that the runtime made.
func (s *scene) isMask(m mount) bool {
	if m.root == "/null" {
		// runc binds the sandbox's own, and crun the host's.
		return m.fstype == "devtmpfs" || m.device == s.top["/dev"].device || m.device == s.top["/dev/null"].device
	}
	p, examined := s.Seen.Paths[m.point]
	if path.Base(m.root) == crunEmptyDirectory {
		return m.readOnly() && p.Type == "d" && p.Empty
	}
	return m.fresh("tmpfs") && m.readOnly() && (!examined || p.Empty)
}

func (s *scene) isKernelMount(m mount) bool {
	// A bind of the whole of the host's looks as fresh as a new one.
	hosts := s.sameKernel() && slices.Contains(s.Plan.Filesystems, m.device)
	switch {
	case kernelMounts[m.point] != "":
		return m.fresh(kernelMounts[m.point]) && !hosts
	case m.point == "/sys/fs/cgroup" && m.fresh("tmpfs"):
		return !hosts
	case under(m.point, "/sys/fs/cgroup"):
		// The root of a cgroup mount is relative to the reader's namespace.
		return (m.fstype == "cgroup" || m.fstype == "cgroup2") && (m.root == "/" || s.Plan.Foreign)
	case under(m.point, "/proc") && m.fstype == "proc":
		return m.readOnly() && m.device == s.top["/proc"].device && "/proc"+m.root == m.point
	case under(m.point, "/proc"), under(m.point, "/sys"):
		return s.isMask(m)
	case path.Dir(m.point) == "/dev":
		// In a user namespace a runtime cannot make device nodes, and binds them.
		return harmlessDevices[m.point] != "" && "/dev"+m.root == m.point
	}
	return false
}

// isPlanned reports whether we asked for m. Other probes check what the
// workdir and the binds really show.
func (s *scene) isPlanned(m mount, binds map[string]bool) bool {
	if m.point == "/" || m.point == evidence.Workdir || binds[m.point] {
		return true
	}
	return slices.ContainsFunc(s.Facts.Mounts, func(want evidence.EngineMount) bool {
		if want.Target != m.point || !want.Writable && !m.readOnly() {
			return false
		}
		matches, err := regexp.MatchString(want.Root, m.root)
		return err == nil && matches
	})
}

// isUsual reports whether m is what anyone's sandbox may have: scratch space,
// the engine's name files, and the directory that it starts in.
func (s *scene) isUsual(m mount) bool {
	nameFile := slices.Contains([]string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}, m.point)
	return m.fresh("tmpfs") || nameFile && m.root != m.point || m.point == s.Seen.Links["/proc/self/cwd"]
}

func (s *scene) accountForMounts() finding {
	if len(s.mounts) == 0 {
		return unread(mountsFile)
	}
	binds := map[string]bool{}
	for _, b := range s.Plan.Binds {
		binds[b.Target] = true
	}
	var unexpected []string
	seen := map[string]bool{}
	for _, m := range s.mounts {
		known := s.isKernelMount(m) || s.isPlanned(m, binds) || s.Plan.Foreign && s.isUsual(m)
		// A second mount on a point would replace the one that was asked for.
		if !known || seen[m.point] && !s.Plan.Foreign && !s.isMask(m) {
			unexpected = append(unexpected, m.String())
		}
		seen[m.point] = true
	}
	return failIfAny(unexpected, strconv.Itoa(len(s.mounts))+" mounts, each accounted for")
}

func (s *scene) judgePropagation() finding {
	if len(s.mounts) == 0 {
		return unread(mountsFile)
	}
	// A shipped copy lies in Docker's own directory, all of which is a slave mount.
	shipped := !s.Plan.Foreign && !s.Plan.Shares.Has(evidence.Files)
	var unexpected []string
	for _, m := range s.mounts {
		for _, tag := range m.propagation {
			receives := strings.HasPrefix(tag, "master:") && under(m.point, evidence.Workdir) && !shipped
			if receives || strings.HasPrefix(tag, "shared:") {
				unexpected = append(unexpected, m.point+" is "+tag)
			}
		}
	}
	return failIfAny(unexpected, "no mount is shared with the host")
}

// mountOf returns the mount that p lies in.
func (s *scene) mountOf(p string) mount {
	for ; p != "/" && p != "."; p = path.Dir(p) {
		if m, ok := s.top[p]; ok {
			return m
		}
	}
	return s.top["/"]
}
