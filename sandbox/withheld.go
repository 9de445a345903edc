package sandbox

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/egress"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
)

const (
	// maxSearched leaves out programs such as the CLI, which would take longer to search than a start does.
	maxSearched = 16 << 20
	// minCredential leaves out a stand-in for the model's key, which is as short as "x" and would be found anywhere.
	minCredential = 12
)

// withheld returns what the probe secrets.withheld looks for, and where besides the variables. None of it is sent inside.
func (v *Verified) withheld() (w evidence.Withheld, err error) {
	w.Secrets = map[string][]string{}
	for name, value := range v.network.secrets {
		w.Secrets[name] = egress.Forms(value)
	}
	for _, credential := range v.options.Internal.Secrets {
		if len(credential) >= minCredential {
			const name = "the model's credential"
			w.Secrets[name] = append(w.Secrets[name], credential)
		}
	}
	if authority := v.network.config.Authority; authority != nil {
		if w.Secrets["the authority's key"], err = authority.KeyForms(); err != nil {
			return w, err
		}
	}
	if len(w.Secrets) > 0 {
		w.Given, err = v.given()
	}
	return w, err
}

// secretValues returns every secret that we know of, whether the sandbox gets it or not.
func (v *Verified) secretValues() []string {
	values := slices.Concat(redact.Secrets(v.options.Policy, os.Getenv), v.options.Internal.Secrets)
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// given returns the content of all that we put into the sandbox, by a name for it.
func (v *Verified) given() (map[string]string, error) {
	given := map[string]string{}
	for name, data := range v.network.shared {
		given[path.Join(workspace.SharedDir, name)] = string(data)
	}
	for _, file := range v.options.Files {
		data := file.Data
		if info, err := os.Stat(file.Source); err == nil && info.Size() <= maxSearched {
			if data, err = os.ReadFile(file.Source); err != nil {
				return nil, fmt.Errorf("searching %s for secrets: %w", file.Path, err)
			}
		}
		given[file.Path] = string(data)
	}
	for _, m := range v.workspace.Mounts() {
		if m.Kind != workspace.Private {
			continue
		}
		if config, err := os.ReadFile(filepath.Join(m.Source, "config")); err == nil { // git's
			given[path.Join(m.Target, "config")] = string(config)
		}
	}
	for _, variable := range v.setupEnv() {
		given["setup.env"] += variable + "\n"
	}
	// These parts of the policy become arguments and variables of later processes.
	p := v.options.Policy
	inside := policy.Policy{Setup: policy.Setup{Run: p.Setup.Run}, Services: p.Services, Agent: p.Agent}
	inside.Hooks = policy.Hooks{Context: p.Hooks.Context, Gate: p.Hooks.Gate}
	yamlfile.JSON(inside, func(value string) string {
		given["the policy"] += value + "\n"
		return value
	})
	return given, nil
}
