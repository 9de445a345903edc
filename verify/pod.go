package verify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// In a pod every probe stays. These ask their question another way.
var podJudges = map[string]func(*scene) finding{
	// A pod's spec cannot limit its cgroup's processes.
	"limits.pids": func(s *scene) finding {
		hard, read := s.hardLimit("Max processes")
		if !read {
			return unread(limitsFile)
		}
		limit := s.countLimit(evidence.ParseLimit(hard))
		limit.observed = fmt.Sprintf("%s, by RLIMIT_NPROC for the pod's own user %d", limit.observed, s.Plan.UID)
		found := all(limit, s.blocked("fork past a lowered limit", "fork", "EAGAIN"))
		found.expected = limit.expected
		return found
	},
	// The kubelet sets the weight from the request, which is the limit.
	"limits.priority": func(s *scene) finding {
		without := *s
		without.cgroup.Privileges = slices.DeleteFunc(slices.Clone(s.cgroup.Privileges), func(setting string) bool {
			return strings.HasPrefix(setting, "cpu.weight ")
		})
		return without.judgePriority()
	},
}

var terminationLogCheck = check{
	id: "filesystem.termination-log", expected: "nothing can be written to the pod's status",
	fix: podFix,
	judge: func(s *scene) finding {
		return s.blocked("open the termination log", "read a file", "EACCES")
	},
}

// podFix takes the place of advice on an engine's flags.
const podFix = "the node did not apply the pod's spec: it needs cgroup v2, a kubelet that limits CPU and swap, " +
	"and a runtime that adds nothing to a container. --pod-template can choose other nodes"

func podCatalogue(checks []check) []check {
	for i, c := range checks {
		if strings.HasPrefix(c.fix, notApplied) || strings.HasPrefix(c.fix, useCgroups) {
			checks[i].fix = podFix
		}
	}
	return slices.Insert(rejudge(checks, podJudges), len(filesystemChecks), terminationLogCheck)
}
