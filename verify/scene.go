package verify

import (
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// scene is the evidence, with what several checks need parsed once.
type scene struct {
	*evidence.Evidence
	mounts []mount
	// top is the last mount on each point, which hides any other.
	top    map[string]mount
	status map[string]string
	env    map[string]string
	cgroup evidence.Cgroup
}

const (
	statusFile = "/proc/self/status"
	mountsFile = "/proc/self/mountinfo"
	limitsFile = "/proc/self/limits"
)

func newScene(e *evidence.Evidence) *scene {
	s := &scene{
		Evidence: e,
		mounts:   parseMounts(e.Seen.Files[mountsFile]),
		top:      map[string]mount{},
		status:   parseStatus(e.Seen.Files[statusFile]),
		env:      map[string]string{},
		cgroup:   evidence.ParseCgroup(e.Seen.Files),
	}
	for _, m := range s.mounts {
		s.top[m.point] = m
	}
	for _, variable := range e.Seen.Env {
		name, value, _ := strings.Cut(variable, "=")
		s.env[name] = value
	}
	return s
}

func parseStatus(text string) map[string]string {
	status := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		status[key] = strings.Join(strings.Fields(value), " ")
	}
	return status
}

// statuses gives the status of the probe and, in our own sandbox, of PID 1.
func (s *scene) statuses() map[string]map[string]string {
	all := map[string]map[string]string{"the probe": s.status}
	if !s.Plan.Foreign {
		all["PID 1"] = parseStatus(s.Seen.Files["/proc/1/status"])
	}
	return all
}

// everyStatus judges fields of each process's status.
func (s *scene) everyStatus(good func(value string) bool, observed string, keys ...string) finding {
	var unexpected []string
	for process, status := range s.statuses() {
		for _, key := range keys {
			value, shown := status[key]
			if !shown {
				return inconclusive("the status of " + process + " does not show " + key)
			}
			if !good(value) {
				unexpected = append(unexpected, process+" has "+key+" "+value)
			}
		}
	}
	return failIfAny(unexpected, observed)
}

// rows splits a table of /proc into fields, less its header lines.
func (s *scene) rows(path string, headers int) (rows [][]string, read bool) {
	text, read := s.Seen.Files[path]
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); headers <= 0 && len(fields) > 0 {
			rows = append(rows, fields)
		}
		headers--
	}
	return rows, read
}

// blocked judges an attempt that must fail with one of errnos, beside its
// positive control, which must succeed. An attempt that failed for another
// reason has shown nothing.
func (s *scene) blocked(attempt, control string, errnos ...string) finding {
	outcome, tried := s.Seen.Tried[attempt]
	switch {
	case !tried:
		return inconclusive("no probe could try to " + attempt)
	case outcome == evidence.Succeeded:
		return fail("the probe could " + attempt)
	case s.Seen.Tried[control] != evidence.Succeeded:
		return inconclusive("the control failed: the probe could not " + control + ": " + s.Seen.Tried[control])
	case !slices.Contains(errnos, outcome):
		return inconclusive("trying to " + attempt + " gave " + outcome)
	}
	return pass("trying to " + attempt + " gave " + outcome)
}

// all combines findings: the first failure, else the first doubt, else a pass.
func all(findings ...finding) finding {
	for _, status := range []Status{Fail, Inconclusive} {
		if i := slices.IndexFunc(findings, func(f finding) bool { return f.status == status }); i >= 0 {
			return findings[i]
		}
	}
	var observed []string
	for _, f := range findings {
		observed = append(observed, f.observed)
	}
	return pass(strings.Join(observed, "; "))
}

// initialNamespaces are the kernel's fixed inode numbers of the namespaces
// that a machine boots with. They show a shared one even on another machine.
var initialNamespaces = []string{
	"ipc:[4026531839]", "uts:[4026531838]", "pid:[4026531836]", "cgroup:[4026531835]",
	"net:[4026531833]", "net:[4026531840]", "mnt:[4026531832]",
}

// sameKernel reports whether numbers that the kernel hands out mean the same
// to the runner and the sandbox.
func (s *scene) sameKernel() bool {
	return strings.TrimSpace(s.Seen.Files["/proc/sys/kernel/random/boot_id"]) == s.Plan.BootID
}

func (s *scene) ownNamespace(kind string) finding {
	link, read := s.Seen.Links["/proc/self/ns/"+kind]
	if !read {
		return unread("/proc/self/ns/" + kind)
	}
	if slices.Contains(initialNamespaces, link) || s.sameKernel() && link == s.Plan.Namespaces[kind] {
		return fail("the host's namespace " + link)
	}
	return pass(link)
}
