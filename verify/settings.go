package verify

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

var settingChecks = []check{
	{
		id: "settings.managed", expected: evidence.SettingsDir + " holds our managed settings and nothing else, read-only",
		oursOnly: true,
		fix:      notApplied + "mount nothing on " + evidence.SettingsDir + ", and keep the root read-only",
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
	var unexpected []string
	for _, name := range names {
		_, file := s.Plan.Settings[evidence.SettingsDir+"/"+name]
		_, folder := s.Plan.Settings[evidence.SettingsDir+"/"+name+"/"]
		if !file && !folder {
			unexpected = append(unexpected, name+" is not ours")
		}
	}
	findings := []finding{s.readOnly(evidence.SettingsDir)}
	for _, p := range slices.Sorted(maps.Keys(s.Plan.Settings)) {
		if content, read := s.Seen.Files[p]; !strings.HasSuffix(p, "/") && (!read || content != s.Plan.Settings[p]) {
			unexpected = append(unexpected, p+" is missing, unreadable or changed")
		}
		findings = append(findings, s.readOnly(p))
	}
	return all(append(findings, failIfAny(unexpected, strconv.Itoa(len(names))+" files, as written"))...)
}

func (s *scene) judgeStartupFiles() finding {
	home := s.env["HOME"]
	names, read := s.Seen.Dirs[home]
	if !read {
		return unread("HOME (" + home + ")")
	}
	return failIfAny(slices.DeleteFunc(slices.Clone(names), func(name string) bool {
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
		return inconclusive("the control failed: the probe does not see PATH")
	}
	var unexpected []string
	for _, variable := range s.variables() {
		if slices.Contains(switches, name(variable)) && isSet(variable) {
			unexpected = append(unexpected, name(variable))
		}
	}
	return failIfAny(unexpected, "none")
}
