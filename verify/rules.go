package verify

import (
	"strconv"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// ruleChecks has one check for each rule that has mounts, and one for the spelling of their paths.
func ruleChecks(binds []evidence.Bind) (checks []check) {
	if len(binds) > 0 {
		checks = append(checks, spellingCheck)
	}
	byRule := map[string][]evidence.Bind{}
	for _, b := range binds {
		if byRule[b.Rule] == nil {
			checks = append(checks, check{
				id:       "rules.path:" + b.Rule,
				expected: "each path of the rule is read-only, hidden or pinned in place, for every process",
				fix:      notApplied + "keep the binds over the workdir; if the path changed during the start, run again",
				judge:    func(s *scene) finding { return s.judgeBinds(byRule[b.Rule]) },
			})
		}
		byRule[b.Rule] = append(byRule[b.Rule], b)
	}
	return checks
}

func (s *scene) judgeBinds(binds []evidence.Bind) finding {
	var unexpected, held []string
	for _, b := range binds {
		state, fault := s.judgeBind(b)
		if fault != "" {
			unexpected = append(unexpected, b.Target+" "+fault)
		}
		held = append(held, b.Target+" is "+state)
	}
	return failIfAny(unexpected, strconv.Itoa(len(binds))+" held: "+summarize(held))
}

func (s *scene) judgeBind(b evidence.Bind) (state, fault string) {
	m, mounted := s.top[b.Target]
	file, exists := s.Seen.Paths[b.Target]
	switch {
	case !mounted || !exists:
		return "", "is not mounted"
	case s.Plan.Shares.Has(evidence.Kernel|evidence.Files) && file.ID != b.Source:
		return "", "is another file than was asked for: " + m.String()
	case b.Writable:
		// A mount point cannot be renamed or removed.
		return "pinned", ""
	case s.readOnly(b.Target).status != Pass:
		return "", "is writable"
	case !b.Hidden:
		return "read-only", ""
	case !file.Empty:
		return "", "shows its content"
	}
	return "hidden", ""
}
