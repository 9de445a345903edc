package verify

import (
	"maps"
	"slices"
	"strconv"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

var settingChecks = []check{
	{
		id: "settings.managed", expected: evidence.SettingsDir + " holds our managed settings and nothing else, read-only",
		oursOnly: true,
		fix:      blame + "mount nothing on " + evidence.SettingsDir + ", and keep the root read-only",
		judge:    (*scene).judgeManagedSettings,
	},
	{
		id: "settings.home", expected: "HOME holds nothing that the CLI or its shell would load",
		fix:   "start with an empty HOME: the CLI loads these even with no setting sources",
		judge: (*scene).judgeStartupFiles,
	},
	{
		id: "settings.variables", expected: "no variable switches off hooks or loads settings",
		fix:   "take these out of env.pass, env.set and --env",
		judge: (*scene).judgeSwitches,
	},
}

// The CLI runs unguarded, with only a warning, when it cannot read its managed
// settings. So the probe must be able to read each byte.
func (s *scene) judgeManagedSettings() finding {
	names, read := s.Seen.Dirs[evidence.SettingsDir]
	if !read {
		return unread(evidence.SettingsDir)
	}
	var strays []string
	for _, name := range names {
		if _, ours := s.Plan.Settings[evidence.SettingsDir+"/"+name]; !ours {
			strays = append(strays, name+" is not ours")
		}
	}
	findings := []finding{s.readOnly(evidence.SettingsDir)}
	for _, p := range slices.Sorted(maps.Keys(s.Plan.Settings)) {
		if content, read := s.Seen.Files[p]; !read || content != s.Plan.Settings[p] {
			strays = append(strays, p+" is missing, unreadable or changed")
		}
		findings = append(findings, s.readOnly(p))
	}
	return all(append(findings, unless(strays, strconv.Itoa(len(names))+" files, as written"))...)
}

func (s *scene) judgeStartupFiles() finding {
	home := s.env["HOME"]
	names, read := s.Seen.Dirs[home]
	if !read {
		return unread("HOME (" + home + ")")
	}
	return unless(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !slices.Contains(evidence.StartupFiles, name)
	}), "none")
}

// switches disable hooks, change the mode, or make the
// CLI or its shell load other settings or code.
var switches = []string{
	"CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SHELL_PREFIX", "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB",
	"CLAUDE_CONFIG_DIR", "CLAUDE_CODE_MANAGED_SETTINGS_PATH", "CLAUDE_ENV_FILE", "BUN_OPTIONS",
}

func (s *scene) judgeSwitches() finding {
	if s.env["PATH"] == "" {
		return unknown("the control failed: the probe does not see PATH")
	}
	var strays []string
	for _, variable := range s.variables() {
		if slices.Contains(switches, name(variable)) && isSet(variable) {
			strays = append(strays, name(variable))
		}
	}
	return unless(strays, "none")
}
