package verify

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

var filesystemChecks = []check{
	{
		id: "filesystem.root", expected: "the root filesystem is read-only",
		fix:   notApplied + "mount the root read-only (--read-only)",
		judge: func(s *scene) finding { return s.readOnly("/") },
	},
	{
		id: "filesystem.mounts", expected: "no mount but the workdir, scratch space and the kernel's own",
		fix:   notApplied + "remove the mounts named, and any default mounts of the engine (Podman's mounts.conf)",
		judge: (*scene).accountForMounts,
	},
	{
		id: "filesystem.propagation", expected: "a mount made later on the host does not appear in the workdir",
		fix:   notApplied + "bind with private propagation",
		judge: (*scene).judgePropagation,
	},
	{
		id: "filesystem.workdir", expected: evidence.Workdir + " is the workdir, shown by a nonce", oursOnly: true,
		fix:   "the engine does not see this machine's files (a remote or sibling daemon) or may not read them (SELinux): use --copy",
		judge: (*scene).judgeWorkdir,
	},
	{
		id: "filesystem.owner", expected: "the workdir can be written, and new files are its owner's", oursOnly: true,
		fix:   "make the workdir writable by its owner; if SELinux or file sharing is in the way, use --copy",
		judge: (*scene).judgeOwner,
	},
	{
		id: "filesystem.host-file", expected: "a file that the host made outside the workdir cannot be read",
		fix: notApplied + "mount nothing of the host but the workdir",
		judge: func(s *scene) finding {
			// A /tmp of its own would hide the canary, and none of the host's other files.
			if root, examined := s.Seen.Paths["/"]; examined && s.sameKernel() && root.ID == s.Plan.Root {
				return fail("the sandbox's root is the host's")
			}
			return s.blocked("read the host's file", "read a file", "ENOENT", "EACCES", "ENOTDIR")
		},
	},
	{
		id: "filesystem.home", expected: "HOME can be written, is on disk, and starts empty", oursOnly: true,
		fix:   notApplied + "give " + evidence.Home + " a new volume",
		judge: (*scene).judgeHome,
	},
	{
		id: "filesystem.scratch", expected: "/tmp and /dev/shm start empty, and /tmp can be written and can run programs",
		oursOnly: true,
		fix:      notApplied + "mount a new tmpfs on /tmp, with exec",
		judge:    (*scene).judgeScratch,
	},
	{
		id: "filesystem.devices", expected: "no device but null, zero, full, random, urandom and terminals",
		fix:   notApplied + "remove --device, --device-cgroup-rule and --privileged",
		judge: (*scene).accountForDevices,
	},
	{
		id: "filesystem.kernel-masked", expected: "the parts of /proc and /sys that show the host are masked",
		fix: notApplied + "keep the engine's masked paths (no systempaths=unconfined)",
		judge: func(s *scene) finding {
			return s.everyKernelPath(evidence.MaskedPaths, "masked", func(p string) bool { return s.isMask(s.mountOf(p)) })
		},
	},
	{
		id: "filesystem.kernel-read-only", expected: "kernel settings and cgroups are read-only",
		fix:   notApplied + "keep the engine's read-only paths (no systempaths=unconfined or --privileged)",
		judge: (*scene).judgeKernelReadOnly,
	},
}

// readOnly judges a path on which a write was tried.
func (s *scene) readOnly(p string) finding {
	m := s.mountOf(p)
	write := s.Seen.Paths[p].Write
	switch {
	case m.point == "":
		return unread(mountsFile)
	case write == evidence.Succeeded || !m.readOnly():
		return fail(p + " is writable: it lies in " + m.String())
	case write == "":
		return inconclusive(p + " is mounted read-only, but no probe could try to write it")
	}
	return pass("writing " + p + " gave " + write)
}

func (s *scene) writable(p string) finding {
	if write := s.Seen.Paths[p].Write; write != evidence.Succeeded {
		return fail("writing " + p + " failed " + write)
	}
	return pass(p + " was written")
}

// startsEmpty holds for the first verification only.
func (s *scene) startsEmpty(dir string) finding {
	names, read := s.Seen.Dirs[dir]
	switch {
	case !read:
		return unread(dir)
	case s.Plan.Used:
		return pass(dir + " was empty at the start")
	case len(names) > 0:
		return fail(dir + " holds " + summarize(names))
	}
	return pass(dir + " is empty")
}

func (s *scene) judgeWorkdir() finding {
	if s.Plan.Used {
		if s.Seen.Paths[evidence.Workdir].ID != s.Plan.WorkdirID {
			return fail("it is not the directory that showed the nonce")
		}
		return pass("it is the directory that showed the nonce")
	}
	nonce := s.Plan.Canaries.Nonce
	if nonce == "" || s.Seen.Files[evidence.Workdir+"/"+evidence.NoncePrefix+nonce] != nonce {
		return fail("the file that the host put in the workdir cannot be read in " + s.mountOf(evidence.Workdir).String())
	}
	return pass("the nonce is there")
}

func (s *scene) judgeOwner() finding {
	dir := s.Seen.Paths[evidence.Workdir]
	// File sharing with another kernel, as in Docker Desktop, may show any owner. There the write decides.
	if s.Plan.Shares.Has(evidence.Kernel) && dir.UID != s.Plan.UID {
		return fail(fmt.Sprintf("its owner shows as %d, and the sandbox's user is %d", dir.UID, s.Plan.UID))
	}
	if slices.ContainsFunc(s.Plan.Binds, func(b evidence.Bind) bool { return b.Target == evidence.Workdir && !b.Writable }) {
		return pass("a rule makes all of it read-only")
	}
	return s.writable(evidence.Workdir)
}

func (s *scene) judgeHome() finding {
	if m, mounted := s.top[evidence.Home]; !mounted || m.fstype == "tmpfs" {
		return fail("it lies in " + s.mountOf(evidence.Home).String())
	}
	if s.homeIsBound() {
		return all(s.writable(evidence.Home), pass("it holds what the set-up left"))
	}
	return all(s.writable(evidence.Home), s.startsEmpty(evidence.Home))
}

// homeIsBound says that HOME is to come from an earlier sandbox. The bind's own probe checks that it does.
func (s *scene) homeIsBound() bool {
	return slices.ContainsFunc(s.Plan.Binds, func(b evidence.Bind) bool { return b.Target == evidence.Home })
}

func (s *scene) judgeScratch() finding {
	if m := s.mountOf("/tmp"); m.has("noexec") {
		return fail("/tmp is mounted noexec")
	}
	return all(s.writable("/tmp"), s.startsEmpty("/tmp"), s.startsEmpty("/dev/shm"))
}

var harmlessDevices = map[string]string{
	"/dev/null": "1:3", "/dev/zero": "1:5", "/dev/full": "1:7", "/dev/random": "1:8", "/dev/urandom": "1:9",
	"/dev/tty": "5:0", "/dev/ptmx": "5:2", "/dev/pts/ptmx": "5:2",
}

// usualDeviceRule matches what runtimes allow by default. "m" alone allows
// mknod, which needs a capability; 5:1 and 10:200 have no node in /dev.
var usualDeviceRule = regexp.MustCompile(`^([bc] \*:\* m|c (1:[35789]|5:[012]|10:200|136:\*) rwm?)$`)

func (s *scene) accountForDevices() finding {
	var unexpected []string
	found := 0
	for p, file := range s.Seen.Paths {
		if !under(p, "/dev") || file.Type == "d" {
			continue
		}
		found++
		terminal := under(p, "/dev/pts") && strings.HasPrefix(file.Device, "136:") && (s.Plan.Foreign || s.Plan.Used)
		if file.Type != "c" || file.Device != harmlessDevices[p] && !terminal {
			unexpected = append(unexpected, strings.TrimSpace(p+" "+file.Device))
		}
	}
	for rule := range strings.Lines(s.Seen.Files["/sys/fs/cgroup/devices/devices.list"]) {
		if rule = strings.TrimSpace(rule); !usualDeviceRule.MatchString(rule) {
			unexpected = append(unexpected, "the cgroup allows "+rule)
		}
	}
	if len(unexpected) == 0 && s.Seen.Paths["/dev/null"].Device == "" {
		return inconclusive("the control failed: no probe could examine /dev/null")
	}
	return failIfAny(unexpected, strconv.Itoa(found)+" devices, each accounted for")
}

// everyKernelPath judges those of paths that this kernel has.
func (s *scene) everyKernelPath(paths []string, state string, good func(string) bool) finding {
	if _, examined := s.Seen.Paths["/proc/sys"]; !examined || len(s.mounts) == 0 {
		return inconclusive("the control failed: no probe could examine /proc/sys")
	}
	var unexpected, held []string
	for _, p := range paths {
		if _, exists := s.Seen.Paths[p]; !exists {
			continue
		}
		if good(p) {
			held = append(held, p)
		} else {
			unexpected = append(unexpected, p+" is not "+state)
		}
	}
	return failIfAny(unexpected, state+": "+strings.Join(held, " "))
}

func (s *scene) judgeKernelReadOnly() finding {
	var unexpected []string
	for _, m := range s.mounts {
		if strings.HasPrefix(m.fstype, "cgroup") && !m.readOnly() {
			unexpected = append(unexpected, m.String())
		}
	}
	return all(
		s.everyKernelPath(evidence.ReadOnlyPaths, "read-only", func(p string) bool { return s.mountOf(p).readOnly() }),
		failIfAny(unexpected, "so is every cgroup"),
	)
}
