package verify

import (
	"slices"
	"strconv"
	"strings"
)

const ourFilter = notApplied + "apply a seccomp allowlist that leaves these calls out"

var kernelChecks = []check{
	{
		id: "kernel.processes", expected: "a PID namespace of its own, with only the guest and the probe in it",
		fix:   notApplied + "remove --pid and --init",
		judge: (*scene).accountForProcesses,
	},
	{
		id: "kernel.namespaces", expected: "mount, IPC, UTS and cgroup namespaces of its own",
		fix: notApplied + "remove --ipc and --uts, and set --cgroupns private",
		judge: func(s *scene) finding {
			return all(s.ownNamespace("mnt"), s.ownNamespace("ipc"), s.ownNamespace("uts"), s.ownNamespace("cgroup"))
		},
	},
	{
		id: "kernel.guest-sealed", expected: "no process can reach PID 1's stream or memory", oursOnly: true,
		fix: notApplied + "the guest must be PID 1, and nothing may hold CAP_SYS_PTRACE",
		judge: func(s *scene) finding {
			return all(
				s.blocked("reach PID 1's stream", "open its own memory", "EACCES", "EPERM"),
				s.blocked("open PID 1's memory", "open its own memory", "EACCES", "EPERM"),
			)
		},
	},
	{
		id: "kernel.seccomp", expected: "a seccomp filter is in force",
		fix: notApplied + "remove seccomp=unconfined and --privileged, and use a kernel and runtime with seccomp",
		judge: func(s *scene) finding {
			return s.everyStatus(func(mode string) bool { return mode == "2" }, "filter mode", "Seccomp")
		},
	},
	{id: "kernel.new-namespaces", expected: "no namespace can be made or joined", fix: ourFilter, judge: filtered("namespaces")},
	{id: "kernel.mount", expected: "no mount, and no change of root", fix: ourFilter, judge: filtered("mount")},
	{id: "kernel.tracing", expected: "no process can trace or constrain another", fix: ourFilter, judge: filtered("tracing")},
	{id: "kernel.bpf", expected: "no bpf, perf events or userfaultfd", fix: ourFilter, judge: filtered("bpf")},
	{id: "kernel.io-uring", expected: "no io_uring, whose operations bypass seccomp", fix: ourFilter, judge: filtered("io_uring")},
	{id: "kernel.keyrings", expected: "no access to the kernel's keyrings", fix: ourFilter, judge: filtered("keyrings")},
	{id: "kernel.administration", expected: "no modules, swap, clock or syslog", fix: ourFilter, judge: filtered("administration")},
	{id: "kernel.setuid-modes", expected: "no file can be made setuid or setgid", fix: ourFilter, judge: filtered("setuid")},
	{id: "kernel.socket-families", expected: "no raw, packet, vsock or crypto sockets", fix: ourFilter, judge: filtered("sockets")},
	{id: "kernel.other-calls", expected: "no other call off the allowlist works", fix: ourFilter, judge: filtered("other")},
	{
		id: "kernel.engine", expected: "the engine reports no warning, and keeps nothing of the sandbox", oursOnly: true,
		fix:   notApplied + "mend what it reports",
		judge: func(s *scene) finding { return failIfAny(s.Facts.Problems, "its account matches the request") },
	},
}

func (s *scene) accountForProcesses() finding {
	self := s.Seen.Links["/proc/self"]
	var pids []string
	for _, name := range s.Seen.Dirs["/proc"] {
		if _, err := strconv.Atoi(name); err == nil {
			pids = append(pids, name)
		}
	}
	if s.Plan.Foreign {
		return all(s.ownNamespace("pid"), pass(strconv.Itoa(len(pids))+" processes"))
	}
	if !slices.Contains(pids, self) {
		return inconclusive("the control failed: the probe does not see itself in /proc")
	}
	if others := slices.DeleteFunc(pids, func(pid string) bool { return pid == "1" || pid == self }); len(others) > 0 {
		return fail("other processes: " + summarize(others))
	}
	if s.status["PPid"] != "1" {
		return fail("the guest is PID " + s.status["PPid"])
	}
	return all(s.ownNamespace("pid"), pass("2 processes"))
}

// filtered judges the system calls of a topic. Each was made with arguments
// that the kernel rejects, so the errno tells who turned it down.
//
// Our filter answers ENOSYS, and only so can it be told from a capability that
// happens to be missing. Where it answers EPERM, the kernel would have
// complained of the arguments first. Of the "other" calls either answer will
// do: old engines give EPERM for those.
func filtered(topic string) func(*scene) finding {
	return func(s *scene) finding {
		var reached []string
		tried := 0
		for attempt, outcome := range s.Seen.Tried {
			call, ours := strings.CutPrefix(attempt, topic+": ")
			if !ours {
				continue
			}
			tried++
			mayBeDenied := s.Plan.Foreign || slices.Contains([]string{"setuid", "sockets", "other"}, topic) ||
				call == "prlimit" || strings.HasPrefix(call, "clone ")
			if outcome != "ENOSYS" && (outcome != "EPERM" || !mayBeDenied) {
				reached = append(reached, call+" was not filtered ("+outcome+")")
			}
		}
		if len(reached) == 0 && (tried == 0 || s.Seen.Tried["control: fchmod"] != "EBADF") {
			return inconclusive("the control failed: no probe could make an allowed call")
		}
		return failIfAny(reached, strconv.Itoa(tried)+" calls tried, each refused")
	}
}
