package sandbox

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/wall"
)

// steering matches the variables that an image or a package may not set.
var steering = []string{
	// The CLI, and the runtime that it is built on.
	"CLAUDE*", "ANTHROPIC_*", "DISABLE_*", "ENABLE_*", "MCP_*", "MAX_*_TOKENS", "MAX_*_RETRIES", "API_*_MS", "OTEL_*", "IS_SANDBOX",
	"USE_BUILTIN_RIPGREP", "BUN_*", "NODE_OPTIONS", "NODE_TLS_REJECT_UNAUTHORIZED", "XDG_CONFIG_HOME", "SANDBOXRUN_*",
	// The loader.
	"LD_*", "GLIBC_TUNABLES", "GCONV_PATH",
	// The shell's start.
	"BASH*", "ENV", "SHELL", "SHELLOPTS", "PROMPT_COMMAND", "PS4", "IFS", "CDPATH", "GLOBIGNORE", "ZDOTDIR",
	// What the sandbox has of its own.
	"HOME", "USER", "LOGNAME", "HOSTNAME", "PWD", "TMPDIR", "GIT_DIR", "GIT_WORK_TREE", "GIT_CONFIG*",
	"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy",
}

// locating are those among them that only say where files are.
var locating = []string{"LD_LIBRARY_PATH", "LD_RUN_PATH", "BUN_INSTALL", "BUN_INSTALL_BIN"}

// stockCaches are where the official images of Go and Rust keep downloads, which is read-only here.
var stockCaches = []string{"GOPATH=/go", "CARGO_HOME=/usr/local/cargo"}

// DroppedVariables names those of the image and the packages that are not in the sandbox.
func (v *Verified) DroppedVariables() []string { return slices.Clone(v.root.dropped) }

// rootVariables returns what the image and the packages may set. The packages' PATH comes apart.
func (v *Verified) rootVariables(image []string) (env []string, packagesPath string) {
	p := v.options.Policy
	all := slices.Concat(image, v.root.own.Env)
	for _, variable := range v.root.packagesEnv {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			packagesPath = value
		} else {
			all = append(all, variable)
		}
	}
	env, dropped := screen(wall.MergeEnv(all), len(p.Setup.Allow)+len(p.Setup.HTTP)+len(p.Network.Allow)+len(p.Network.HTTP) > 0)
	v.root.dropped = slices.DeleteFunc(dropped, func(name string) bool {
		_, isSet := p.Env.Set[name]
		return isSet || slices.Contains(p.Env.Pass, name)
	})
	return env, packagesPath
}

// screen divides variables into those that reach a sandbox and the names of the others.
// downloads says that the sandbox may reach a host.
func screen(variables []string, downloads bool) (kept, dropped []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		switch {
		case value == "":
		case steers(name), isSecret(name, value), downloads && slices.Contains(stockCaches, variable):
			dropped = append(dropped, name)
		default:
			kept = append(kept, variable)
		}
	}
	return kept, dropped
}

func steers(name string) bool {
	return !slices.Contains(locating, name) && slices.ContainsFunc(steering, func(pattern string) bool {
		matches, _ := path.Match(pattern, name)
		return matches
	})
}

// isSecret passes the password of a server in the sandbox.
func isSecret(name, value string) bool {
	if address, err := url.Parse(value); err == nil {
		if _, hasPassword := address.User.Password(); hasPassword {
			return !slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, address.Hostname())
		}
	}
	return redact.LooksSecret(name, value)
}
