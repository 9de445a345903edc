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
	fix: notApplied + "keep terminationMessagePath, and the user",
	judge: func(s *scene) finding {
		return s.blocked("open the termination log", "read a file", "EACCES")
	},
}

func podCatalogue(checks []check) []check {
	return slices.Insert(rejudge(checks, podJudges), len(filesystemChecks), terminationLogCheck)
}
