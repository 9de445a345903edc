package policy

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// Validate checks a policy that flags or Go code have changed, and respells
// rules and tools as the CLI needs them. Its errors are like those of Load. It
// also refuses a deny rule whose tool is misspelled, since that would deny nothing.
func (p *Policy) Validate() error {
	var errs []error
	for _, problem := range append(p.problems(), p.misspelledDenials()...) {
		if problem.Line > 0 {
			errs = append(errs, fileError(p.File, problem))
		} else {
			errs = append(errs, fileError("", problem))
		}
	}
	return errors.Join(errs...)
}

type validator struct {
	*Policy
	found []yamlfile.Problem
}

func (p *Policy) problems() []yamlfile.Problem {
	v := validator{Policy: p}
	if p.Version < 0 || p.Version > 1 {
		v.fail("version", "write 1, or upgrade sandboxrun", "%d is not a version that this sandboxrun reads", p.Version)
	}
	v.image()
	v.packages()
	v.setupCache()
	v.limits()
	v.env()
	v.network()
	v.http()
	v.services()
	v.workdir()
	v.agent()
	v.permissions()
	v.hooks()
	return v.found
}

func (v *validator) fail(key, fix, format string, args ...any) {
	if len(v.found) < yamlfile.MaxProblems {
		message := key + ": " + fmt.Sprintf(format, args...)
		v.found = append(v.found, yamlfile.Problem{Line: v.Line(key), Message: message, Fix: fix})
	}
}

// check records an error that is worded as "cause: fix".
func (v *validator) check(key string, err error) {
	if err != nil {
		cause, fix := yamlfile.SplitFix(err)
		v.fail(key, fix, "%s", cause)
	}
}

func (v *validator) each(key string, items []string, check func(string) error) {
	for i, item := range items {
		v.check(yamlfile.Index(key, i), check(item))
	}
}

// atLeast passes zero, which selects the default.
func (v *validator) atLeast(key string, value, least float64, fix string) {
	if value != 0 && (value < least || math.IsNaN(value) || math.IsInf(value, 0)) {
		v.fail(key, fix, "%g is out of range", value)
	}
}

func (v *validator) limits() {
	l := v.Limits
	v.atLeast("limits.cpus", l.CPUs, 0.01, "write 0.01 or more")
	v.atLeast("limits.pids", float64(l.Pids), 17, "write 17 or more: threads count too, and the sandbox needs some to start")
	v.atLeast("limits.timeout", float64(l.Timeout), 1, "write a time above zero")
	v.size("limits.memory", l.Memory, 6*units.MiB)
	v.size("limits.tmp", l.Tmp, units.MiB)
	v.size("limits.disk", l.Disk, units.KiB)
	if l.Memory > 0 && l.Tmp > l.Memory {
		v.check("limits.tmp", errTmpOverMemory(l))
	}
}

func (v *validator) size(key string, bytes, least int64) {
	if bytes != 0 && bytes < least {
		v.fail(key, "add a unit, as in 512MiB or 4GiB", "%s is below the least, %s", size(bytes), size(least))
	}
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
	credentials  = []string{
		"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN",
	}
)

func checkVariable(name string) error {
	switch {
	case strings.Contains(name, "="):
		// What follows the "=" may be a secret.
		return errors.New("a name holds \"=\": give a value in env.set, as NAME: VALUE")
	case !variableName.MatchString(name):
		return fmt.Errorf("%q is not a variable's name: write each name in full, with no $ or *", name)
	case slices.Contains(credentials, name):
		return fmt.Errorf("%s must not enter the sandbox: remove it; the gateway on the host adds it to requests", name)
	}
	return nil
}

func (v *validator) env() {
	v.each("env.pass", v.Env.Pass, checkVariable)
	v.variables("env.set", v.Env.Set)
}

func (v *validator) variables(key string, values map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		at := key
		if plainName.MatchString(name) {
			at = yamlfile.Join(key, name)
		}
		v.check(at, checkVariable(name))
		if strings.ContainsRune(values[name], 0) {
			v.fail(at, "remove it", "a value holds a NUL character")
		}
	}
}

var serverTool = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

func (v *validator) network() {
	v.each("network.allow", v.Network.Allow, accepts(hostrule.Parse))
	v.each("setup.allow", v.Setup.Allow, accepts(hostrule.Parse))
	v.each("network.private_ranges", v.Network.PrivateRanges, accepts(hostrule.ParseRange))
	v.each("network.server_tools", v.Network.ServerTools, func(name string) error {
		if !serverTool.MatchString(name) {
			return fmt.Errorf("%q is not a name in the API: write it as web_search or web_fetch are written", name)
		}
		return nil
	})
}

func accepts[T any](parse func(string) (T, error)) func(string) error {
	return func(text string) error {
		_, err := parse(text)
		return err
	}
}

const maxServices = 32

// A service's name is part of a file's, and some file systems ignore letter case.
var serviceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

func (v *validator) services() {
	if len(v.Services) > maxServices {
		v.fail("services", "start several from one script", "%d are more than the limit of %d", len(v.Services), maxServices)
		return
	}
	taken := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(v.Services)) {
		key := yamlfile.Join("services", name)
		if !serviceName.MatchString(name) || taken[strings.ToLower(name)] {
			v.fail(key, `use up to 64 letters, digits, "_" and "-", and differ from the others in more than letter case`,
				"%q cannot name a log file", name)
		}
		taken[strings.ToLower(name)] = true
		v.required(key, "run", v.Services[name].Run)
		v.atLeast(key+".timeout", float64(v.Services[name].Timeout), 1, "write a time above zero")
	}
}

func (v *validator) workdir() {
	if cwd := v.Workdir.Cwd; cwd != "" && !filepath.IsLocal(cwd) {
		v.fail("workdir.cwd", "name a directory from the workdir's top, as in packages/api", "%q is not in the workdir", cwd)
	}
	v.each("workdir.unprotect", v.Workdir.Unprotect, func(pattern string) error {
		if slices.Contains(strings.Split(strings.ToLower(pattern), "/"), ".git") {
			return errors.New("the host's .git is never writable: remove this; commits come back without it")
		}
		return accepts(pathrule.Parse)(pattern)
	})
	v.each("agent.instructions", v.Agent.Instructions, func(name string) error {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("%q is not in the workdir: name a file in it, or put the text in hooks.context", name)
		}
		return nil
	})
}
