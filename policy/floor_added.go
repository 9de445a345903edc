package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// before returns what the floor being joined has already made of the run's policy, or nil.
func (j *joiner) before() *held {
	if slices.Contains(j.asked.Floors(), j.floor) {
		return j.asked.held
	}
	return nil
}

// addedRules puts the floor's rules where no exception of the run's lifts them,
// and none of the floor's lifts the run's. An exception lifts only what stands before it.
func addedRules(j *joiner, key string) {
	own := &j.run.Permissions.Deny
	added := j.floor.Permissions.Deny
	unchanged := j.before() != nil && slices.Equal(j.asked.Permissions.Deny, j.before().deny)
	if key == "permissions.ask" {
		own = &j.run.Permissions.Ask
		added = j.floor.Permissions.Ask
		unchanged = j.before() != nil && slices.Equal(j.asked.Permissions.Ask, j.before().ask)
	}
	if unchanged || len(added) == 0 {
		return
	}
	// The exceptions at the end of the run's list lift its every rule already.
	last := len(*own)
	for last > 0 && isException((*own)[last-1]) {
		last--
	}
	liftsOwn := func(r Rule) bool {
		return isException(r) && !slices.ContainsFunc((*own)[last:], func(o Rule) bool { return o.Rule == r.Rule })
	}
	floors := slices.IndexFunc(added, liftsOwn)
	runs := slices.IndexFunc(*own, isException)
	switch {
	case floors < 0:
		*own = slices.Concat(*own, added)
	case runs < 0:
		*own = slices.Concat(added, *own)
	default:
		j.fail(yamlfile.Index(key, runs), yamlfile.Index(key, floors),
			"the exception %s would lift a rule of the floor, unless the list ends with %s too", (*own)[runs].Rule, added[floors].Rule)
	}
}

func isException(r Rule) bool {
	rule, _ := rules.Parse(r.Rule)
	return rule.Access() != rules.NoPath && strings.HasPrefix(rule.Spec, "!")
}

// addedRedactions puts the floor's first, before one of the run's can change the text that they would match.
func addedRedactions(j *joiner, _ string) {
	var floors []Redaction
	for _, floor := range j.floors {
		floors = append(floors, floor.Hooks.Redact...)
	}
	if len(floors) > 0 {
		own := slices.DeleteFunc(slices.Clone(j.run.Hooks.Redact), func(r Redaction) bool { return slices.Contains(floors, r) })
		j.run.Hooks.Redact = slices.Concat(floors, own)
	}
}

func addedContext(j *joiner, _ string) {
	if added := j.floor.Hooks.Context; !strings.Contains(j.run.Hooks.Context, added) {
		j.run.Hooks.Context = strings.TrimSpace(added + "\n\n" + j.run.Hooks.Context)
	}
}

// addedHooks puts a floor's hook last where it judges what others may have
// rewritten, and else first, where no other can cut it short.
func addedHooks(j *joiner, key string) {
	var first, own, last []Hook
	for _, hook := range j.run.Hooks.Custom {
		// The same words may name another script beside the run's policy, so the floor's own takes their place.
		standsIn := hook.floor == "" && j.floor.names(hook) && j.mustName(hook) != ""
		if hook.floor == j.floor.File || standsIn {
			continue
		}
		if !j.isFloor(hook.floor) {
			j.checkHook(yamlfile.Index(key, slices.Index(j.asked.Hooks.Custom, hook)), hook)
		}
		own = append(own, hook)
	}
	earlier := j.floors[:slices.Index(j.floors, j.floor)]
	for i, hook := range j.floor.Hooks.Custom {
		if hook.Where == OnHost && slices.ContainsFunc(earlier, func(f *Policy) bool { return f.names(hook) }) {
			continue
		}
		// Whoever can name a further floor must not get past an earlier one with it.
		for _, floor := range earlier {
			under := joiner{run: j.floor, floor: floor}
			under.checkHook(yamlfile.Index(key, i), hook)
			j.breaches = append(j.breaches, under.breaches...)
		}
		hook.floor = j.floor.File
		if hook.Event == PreToolUse || hook.Event == PostToolUse || hook.Event == PostToolUseFailure {
			last = append(last, hook)
		} else {
			first = append(first, hook)
		}
	}
	if len(j.floor.Hooks.Custom) > 0 {
		j.run.Hooks.Custom = slices.Concat(first, own, last)
	}
}

func (j *joiner) isFloor(file string) bool {
	return slices.ContainsFunc(j.floors, func(f *Policy) bool { return f.File == file })
}

func (p *Policy) names(hook Hook) bool {
	return slices.ContainsFunc(p.Hooks.Custom, func(h Hook) bool {
		return h.Event == hook.Event && h.Matcher == hook.Matcher && h.Run == hook.Run &&
			cmp.Or(h.Where, InSandbox) == cmp.Or(hook.Where, InSandbox)
	})
}

// mustName says why a run may have a hook only if the floor names it, or is "".
func (j *joiner) mustName(hook Hook) string {
	asks := len(j.floor.Permissions.Ask) > 0 || j.floor.Agent.Mode != "" && j.floor.Agent.Mode != ModeBypass
	switch {
	case hook.Where == OnHost:
		return "runs on the host"
	case hook.Event == PermissionRequest && asks:
		return "would approve what the floor asks about"
	}
	return ""
}

func (j *joiner) checkHook(at string, hook Hook) {
	if why := j.mustName(hook); why != "" && !j.floor.names(hook) {
		j.fail(at, "hooks.custom", "this hook %s, and is not named", why)
	}
}

// addedGate runs the floor's gate after the run's, each in a shell of its own.
func addedGate(j *joiner, _ string) {
	own := &j.run.Hooks.Gate
	added := j.floor.Hooks.Gate
	if added.Run == "" {
		return
	}
	own.Retries = cmp.Or(own.Retries, added.Retries)
	own.Fresh = own.Fresh || added.Fresh
	// In a directory that the run chooses, the same line would be another check.
	if dir := j.floor.Workdir.Cwd; path.Clean(dir) != path.Clean(j.run.Workdir.Cwd) {
		added.Run = "cd " + shellWord(path.Join(pathrule.Workdir, dir)) + " && " + inOwnShell(added.Run)
	}
	switch {
	case j.before() != nil && j.asked.Hooks.Gate.Run == j.before().gate:
	case own.Run == "" || own.Run == added.Run:
		own.Run = added.Run
	default:
		own.Run = inOwnShell(own.Run) + " && " + inOwnShell(added.Run)
	}
}

func inOwnShell(line string) string { return "bash --norc -c " + shellWord(line) }

func shellWord(word string) string {
	quoted, err := syntax.Quote(word, syntax.LangBash)
	if err != nil {
		return "false" // it holds a NUL, which no shell can take
	}
	return quoted
}
