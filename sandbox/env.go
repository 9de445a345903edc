package sandbox

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall"
)

// fromImage lists the variables of an image that reach the sandbox: those that
// say where its tools are. Any other could change how the CLI behaves, or
// point a cache at the read-only root.
var fromImage = []string{
	"PATH", "LANG", "LC_ALL", "GOROOT", "GOTOOLCHAIN", "JAVA_HOME", "MAVEN_HOME", "GRADLE_HOME", "RUSTUP_HOME",
	"DOTNET_ROOT", "VIRTUAL_ENV", "PYENV_ROOT", "CONDA_PREFIX", "PLAYWRIGHT_BROWSERS_PATH",
}

// environment returns the variables of every process in the sandbox.
func (v *Verified) environment(ctx context.Context, engine Engine, image []string) ([]string, error) {
	env := []string{
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME=" + Home, "USER=sandbox", "LOGNAME=sandbox", "LANG=C.UTF-8",
		// The sanitizers' leak check needs ptrace.
		"ASAN_OPTIONS=detect_leaks=0", "LSAN_OPTIONS=detect_leaks=0",
	}
	if host, err := engine.Host(ctx); err == nil && !host.Local {
		// File sharing may show root as the workdir's owner, and git would then refuse to work in it.
		env = append(env, "GIT_CONFIG_PARAMETERS='safe.directory=*'")
	}
	for _, variable := range image {
		if name, value, _ := strings.Cut(variable, "="); value != "" && slices.Contains(fromImage, name) {
			env = append(env, variable)
		}
	}
	packagesPath := ""
	for _, variable := range v.root.packagesEnv {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			packagesPath = value
		} else {
			env = append(env, variable)
		}
	}
	env = append(env, v.workspace.Env()...)
	asked := v.options.Policy.Env
	for _, name := range asked.Pass {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	env = append(env, v.network.env...)
	for name, value := range asked.Set {
		env = append(env, name+"="+value)
	}
	env = wall.MergeEnv(v.network.withJavaTrust(env))
	for i, variable := range env {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			env[i] = "PATH=" + withPackages(value, packagesPath)
		}
	}
	if !slices.Contains(env, "HOME="+Home) {
		return nil, fmt.Errorf("HOME must be %s, which starts empty: take it out of env.pass, env.set and --env", Home)
	}
	return env, nil
}
