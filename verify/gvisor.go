package verify

import (
	"maps"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// Under gVisor every probe stays. Most judge the same evidence, which
// gVisorScene completes from the host's side. These ask their question another way.
var gVisorJudges = map[string]func(*scene) finding{
	"filesystem.kernel-masked": func(s *scene) finding {
		return s.everyKernelPath(evidence.MaskedPaths, "empty in gVisor", func(p string) bool { return s.Seen.Paths[p].Empty })
	},
	"filesystem.kernel-read-only": func(s *scene) finding {
		return all(
			s.everyKernelPath([]string{"/sys"}, "read-only", func(p string) bool { return s.mountOf(p).readOnly() }),
			s.blocked("change a kernel setting", "read a kernel setting", "EACCES", "EPERM", "EROFS"),
		)
	},
	// gVisor shows no ambient set, which cannot hold more than the permitted one.
	"identity.capabilities": func(s *scene) finding {
		return s.everyStatus(noCapability, "all four sets are empty", "CapInh", "CapPrm", "CapEff", "CapBnd")
	},
	"identity.no-new-privileges": func(s *scene) finding {
		return all(requireField("the probe", s.status, "NoNewPrivs", "1"), requireField("gVisor", s.sentryStatus(), "NoNewPrivs", "1"))
	},
	"network.namespace": func(s *scene) finding { return s.sentryNamespace("net") },
	"kernel.namespaces": func(s *scene) finding {
		return all(s.sentryNamespace("mnt"), s.sentryNamespace("ipc"), s.sentryNamespace("uts"))
	},
	"kernel.guest-sealed": func(s *scene) finding {
		return all(
			s.blocked("open PID 1's stdin", "open its own stdin", "ENXIO", "EACCES", "EPERM"),
			s.blocked("open PID 1's stdout", "open its own stdin", "ENXIO", "EACCES", "EPERM"),
			s.blocked("open PID 1's memory", "open its own memory", "EACCES", "EPERM"),
		)
	},
	// Priorities inside mean nothing to the host, and gVisor dumps no process's core.
	"limits.priority": func(s *scene) finding {
		unexpected := slices.Clone(s.cgroup.Privileges)
		switch score := strings.TrimSpace(s.Seen.Sentry.Files[evidence.OOMScoreFile]); {
		case score == "":
			return unread("gVisor's oom_score_adj")
		case strings.HasPrefix(score, "-"):
			unexpected = append(unexpected, "oom_score_adj "+score)
		}
		return failIfAny(unexpected, "none")
	},
}

// gVisorCheck shows that it is gVisor, without which the judges above would not apply.
var gVisorCheck = check{
	id: "kernel.gvisor", expected: "the sandbox's kernel is gVisor's, confined by the host's",
	fix: "name the real runsc with --runtime, and give it no flag that turns its own sandbox off",
	judge: func(s *scene) finding {
		if name := s.Seen.Sentry.Name; name != "runsc-sandbox" {
			return fail("the sandbox's process on the host is " + name)
		}
		if s.sameKernel() || !slices.Contains([]string{"9p", "overlay"}, s.top["/"].fstype) {
			return fail("the probe ran on the host's kernel, in " + s.top["/"].String())
		}
		return requireField("gVisor", s.sentryStatus(), "Seccomp", "2")
	},
}

func gVisorCatalogue(checks []check) []check {
	checks = rejudge(checks, gVisorJudges)
	return slices.Insert(checks, slices.IndexFunc(checks, func(c check) bool { return c.id == "kernel.engine" }), gVisorCheck)
}

// emulatedDevices are in every gVisor sandbox. They lead to no driver of the
// host's, and are of no use without a capability.
var emulatedDevices = map[string]string{"/dev/fuse": "10:229", "/dev/net/tun": "10:200"}

// gVisorScene puts what the host saw in the place of what gVisor makes up.
func gVisorScene(original *evidence.Evidence) *scene {
	e := *original
	sentry := original.Seen.Sentry
	e.Seen.Paths = maps.Clone(e.Seen.Paths)
	for p, file := range e.Seen.Paths {
		if file.Type == "c" && file.Device == emulatedDevices[p] && file.ID.Device == original.Seen.Paths["/dev"].ID.Device {
			delete(e.Seen.Paths, p)
		} else {
			file.ID = sentry.IDs[p]
			e.Seen.Paths[p] = file
		}
	}
	s := newScene(&e)
	s.cgroup = evidence.ParseCgroup(sentry.Files)

	served := map[string]mount{}
	for _, m := range parseMounts(sentry.Mounts) {
		served[m.point] = m
	}
	for i, m := range s.mounts {
		if source, ok := served[m.point]; ok && m.fstype == "9p" && m.point != "/" {
			m.root = source.root
			m.propagation = source.propagation
			s.mounts[i] = m
			s.top[m.point] = m
		}
	}
	return s
}

func (s *scene) sentryStatus() map[string]string { return parseStatus(s.Seen.Sentry.Status) }

func (s *scene) sentryNamespace(kind string) finding {
	switch link := s.Seen.Sentry.Namespaces[kind]; link {
	case "":
		return unread("gVisor's " + kind + " namespace")
	case s.Plan.Namespaces[kind]:
		return fail("gVisor is in the host's namespace " + link)
	default:
		return pass("gVisor is in " + link)
	}
}

func requireField(process string, status map[string]string, key, want string) finding {
	switch value, shown := status[key]; {
	case !shown:
		return inconclusive("the status of " + process + " does not show " + key)
	case value != want:
		return fail(process + " has " + key + " " + value)
	}
	return pass(process + " has " + key + " " + want)
}
