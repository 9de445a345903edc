package verify

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// No finding here may show a variable's value.
var secretChecks = []check{
	{
		id: "secrets.environment", expected: "no variable but the sandbox's own and those that the policy names",
		fix:   notApplied + "pass none of the host's variables",
		judge: (*scene).accountForVariables,
	},
	{
		id: "secrets.model-key", expected: "the model's key is in no variable",
		fix:   "take the key out of env.pass, env.set and --env: the gateway adds it on the host",
		judge: (*scene).judgeModelKey,
	},
	{
		id: "secrets.credentials", expected: "no engine socket, mounted secret or login file",
		fix:   "remove these from the image and from the engine's default mounts",
		judge: (*scene).judgeCredentials,
	},
	{
		id: "secrets.descriptors", expected: "no open file but stdin, stdout and stderr",
		fix:   notApplied + "let the container inherit no descriptor",
		judge: (*scene).accountForDescriptors,
	},
}

// withheldCheck is for a sandbox from which anything is withheld.
var withheldCheck = check{
	id: "secrets.withheld", expected: "no secret that the runner adds itself is in a variable, or in a file that we put there",
	fix:   "take the value out of what is named: inside, use the placeholder that the secret's own variable holds",
	judge: (*scene).judgeWithheld,
}

// engineVariable matches what engines and runtimes give PID 1 unasked. The
// guest passes none of it on.
var engineVariable = regexp.MustCompile(`^(PATH|HOME|HOSTNAME|TERM|container)=`)

// usualVariable matches what a shell or a terminal sets in anyone's sandbox.
var usualVariable = regexp.MustCompile(`^(USER|LOGNAME|SHELL|SHLVL|PWD|OLDPWD|_|LANG|LC_[A-Z]+|TZ|TMPDIR)=`)

func name(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

// isSet tells a variable with a value from one that the image set and we blanked.
func isSet(variable string) bool { return variable != name(variable)+"=" }

// variables lists the probe's and PID 1's.
func (s *scene) variables() []string { return slices.Concat(s.Seen.Env, s.Seen.GuestEnv) }

func (s *scene) accountForVariables() finding {
	if s.env["PATH"] == "" {
		return inconclusive("the control failed: the probe does not see PATH")
	}
	var unexpected []string
	for _, variable := range s.Seen.Env {
		usual := s.Plan.Foreign && (engineVariable.MatchString(variable) || usualVariable.MatchString(variable))
		if !usual && !slices.Contains(s.Plan.Env, variable) {
			unexpected = append(unexpected, name(variable))
		}
	}
	for _, variable := range s.Seen.GuestEnv {
		if !engineVariable.MatchString(variable) && isSet(variable) {
			unexpected = append(unexpected, name(variable)+" in PID 1")
		}
	}
	return failIfAny(unexpected, strconv.Itoa(len(s.Seen.Env))+" variables, each accounted for")
}

func (s *scene) judgeModelKey() finding {
	if s.env["PATH"] == "" {
		return inconclusive("the control failed: the probe does not see PATH")
	}
	var unexpected []string
	for _, variable := range s.variables() {
		_, value, _ := strings.Cut(variable, "=")
		holds := func(secret string) bool { return strings.Contains(value, secret) }
		if value != "" && slices.Contains(evidence.KeyVariables, name(variable)) || slices.ContainsFunc(s.Plan.Secrets, holds) {
			unexpected = append(unexpected, name(variable)+" holds a key")
		}
	}
	return failIfAny(unexpected, "in none of "+strconv.Itoa(len(s.variables()))+" variables")
}

func (s *scene) judgeWithheld() finding {
	if s.env["PATH"] == "" {
		return inconclusive("the control failed: the probe does not see PATH")
	}
	withheld := s.Plan.Withheld
	var unexpected []string
	search := func(place, content string) {
		for secret, forms := range withheld.Secrets {
			if slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(content, form) }) {
				unexpected = append(unexpected, place+" holds "+secret)
			}
		}
	}
	for _, variable := range s.variables() {
		_, value, _ := strings.Cut(variable, "=")
		search("the variable "+name(variable), value)
	}
	for path := range s.Plan.Settings {
		search(path, s.Seen.Files[path])
	}
	for place, content := range withheld.Given {
		search(place, content)
	}
	return failIfAny(unexpected, fmt.Sprintf("in none of %d variables and %d files and settings: %s",
		len(s.variables()), len(withheld.Given), summarize(slices.Collect(maps.Keys(withheld.Secrets)))))
}

func (s *scene) judgeCredentials() finding {
	if _, examined := s.Seen.Paths["/"]; !examined {
		return inconclusive("the control failed: no probe could examine /")
	}
	var unexpected []string
	for _, p := range evidence.CredentialPaths {
		inHome := strings.HasPrefix(p, "~")
		p = strings.Replace(p, "~", s.env["HOME"], 1)
		// What a used HOME holds was made inside.
		if file, exists := s.Seen.Paths[p]; exists && !file.Empty && (!inHome || !s.Plan.Used && !s.homeIsBound()) {
			unexpected = append(unexpected, p)
		}
	}
	return failIfAny(unexpected, "none in "+strconv.Itoa(len(evidence.CredentialPaths))+" usual places")
}

func (s *scene) accountForDescriptors() finding {
	const dir = "/proc/self/fd"
	open := s.Seen.Dirs[dir]
	if !slices.Contains(open, "1") {
		return inconclusive("the control failed: no probe could list its own stdout")
	}
	var unexpected []string
	for _, fd := range open {
		if fd != "0" && fd != "1" && fd != "2" {
			unexpected = append(unexpected, fd+" is "+s.Seen.Links[dir+"/"+fd])
		}
	}
	return failIfAny(unexpected, "only 0, 1 and 2")
}
