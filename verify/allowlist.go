package verify

import "github.com/sandboxrun/sandboxrun/internal/wall/evidence"

var allowlistChecks = []check{
	{
		id: "network.allowlist", expected: "our name server answers, and denies a name that is not allowed", oursOnly: true,
		fix: notApplied + "let the guest bind port 53 (the sysctl net.ipv4.ip_unprivileged_port_start=0)",
		judge: func(s *scene) finding {
			const control = "look up its own name"
			if outcome := s.Seen.Tried[control]; outcome != evidence.Succeeded {
				return inconclusive("the control failed: the probe could not " + control + ": " + outcome)
			}
			return s.blocked("look up an unlisted name", control, evidence.NoSuchName)
		},
	},
}
