package sandbox

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall"
)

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
	fromRoot, packagesPath := v.rootVariables(image)
	env = append(env, fromRoot...)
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
