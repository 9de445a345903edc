package verify

import (
	"slices"
	"strconv"
	"strings"
)

var identityChecks = []check{
	{
		id: "identity.user", expected: "the user that was asked for, not root, with no way to become root",
		fix: notApplied + "run as a user other than root (--user)",
		judge: func(s *scene) finding {
			return all(
				s.everyStatus(s.onlyID(s.Plan.UID), "uid "+s.status["Uid"], "Uid"),
				s.blocked("become root", "stay the same user", "EPERM", "EINVAL"),
			)
		},
	},
	{
		id: "identity.groups", expected: "one group, not root's",
		fix: notApplied + "set the group with --user UID:GID and remove --group-add",
		judge: func(s *scene) finding {
			return s.everyStatus(s.onlyID(s.Plan.GID), "gid "+s.status["Gid"], "Gid", "Groups")
		},
	},
	{
		id: "identity.capabilities", expected: "no capability in any set",
		fix: notApplied + "drop all capabilities (--cap-drop ALL) and add none",
		judge: func(s *scene) finding {
			return s.everyStatus(noCapability, "all five sets are empty", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")
		},
	},
	{
		id: "identity.no-new-privileges", expected: "setuid programs and file capabilities have no effect",
		fix: notApplied + "set --security-opt no-new-privileges",
		judge: func(s *scene) finding {
			return s.everyStatus(func(flag string) bool { return flag == "1" }, "no_new_privs is set", "NoNewPrivs")
		},
	},
}

func noCapability(mask string) bool { return mask != "" && strings.Trim(mask, "0") == "" }

// onlyID accepts a list of ids that holds no other than the planned one.
// Someone else's sandbox may have any one that is not 0.
func (s *scene) onlyID(planned int) func(string) bool {
	return func(list string) bool {
		ids := slices.Compact(strings.Fields(list))
		if len(ids) != 1 {
			return len(ids) == 0
		}
		return ids[0] != "0" && (s.Plan.Foreign || ids[0] == strconv.Itoa(planned))
	}
}
