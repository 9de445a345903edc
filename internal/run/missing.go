package run

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/internal/workspace/launch"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Command is a command line that will run in the sandbox, and its key in the policy.
type Command struct{ Key, Line string }

// providers lists conda-forge's packages whose programs have other names than they do.
var providers = []struct{ pkg, programs string }{
	{"nodejs", "node npm npx corepack"},
	{"pnpm", "pnpx"},
	{"bun", "bunx"},
	{"python", "python3"},
	{"pip", "pip3"},
	{"uv", "uvx"},
	{"go", "gofmt"},
	{"rust", "cargo rustc rustfmt"},
	{"openjdk", "java javac"},
	{"maven", "mvn"},
	{"ruby", "gem bundle rake"},
	{"c-compiler", "cc gcc"},
	{"cxx-compiler", "c++ g++"},
	{"cmake", "ctest"},
	{"typescript", "tsc"},
	{"ripgrep", "rg"},
	{"sqlite", "sqlite3"},
	{"postgresql", "postgres psql initdb createdb pg_ctl pg_isready"},
	{"redis-server", "redis-cli"},
	{"mysql-server", "mysqld"},
	{"mysql-client", "mysql mysqladmin"},
	{"mongodb", "mongod"},
}

// packageOf guesses the program's own name for one that the table lacks.
func packageOf(program string) string {
	for _, provider := range providers {
		if slices.Contains(strings.Fields(provider.programs), program) {
			return provider.pkg
		}
	}
	return program
}

// warnOfMissing names each program that the sandbox's shell cannot find, and returns its warnings.
func (j *Job) warnOfMissing(ctx context.Context, commands []Command) (warnings []string) {
	namedBy := map[string]string{}
	for _, command := range commands {
		for _, program := range rules.Scan(command.Line, rules.Shell{}).Programs() {
			namedBy[program] = cmp.Or(namedBy[program], command.Key)
		}
	}
	if len(namedBy) == 0 {
		return nil
	}
	programs := slices.Sorted(maps.Keys(namedBy))
	// Programs returns only names that need no quotes.
	line := `for name in ` + strings.Join(programs, " ") + `; do command -v "$name" >/dev/null || echo "$name"; done`
	missing := text.NewHead(64 << 10)
	_, _ = j.Sandbox.Run(ctx, sandbox.Command{Args: launch.Shell(line), Stdout: missing}) // the work will meet the same failure
	for _, program := range programs {
		if slices.Contains(strings.Fields(missing.String()), program) {
			warning := fmt.Sprintf("%s names %s, which is not on the sandbox's PATH: "+
				"try `packages: [%s]` in the policy or --package %[3]s, or install it in setup.run",
				namedBy[program], program, packageOf(program))
			j.config.Options.Progress("warning: " + warning)
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// hintAtInit tells of `init` where the default image can run nothing of the project.
func (r Request) hintAtInit(c Config) {
	p := c.Options.Policy
	hasPolicy := r.Policy != nil || r.Flags == nil || len(r.Flags["policy"]) > 0
	if hasPolicy || r.Use.Mode == "" || r.Use.AnyWorkdir || p.Image != "" || len(p.Packages) > 0 {
		return
	}
	for _, dir := range []string{p.Workdir.Cwd, "."} {
		if _, err := os.Stat(filepath.Join(c.Options.Workdir, dir, "package.json")); err == nil {
			c.Options.Progress("this is a Node project, and with no --policy the sandbox has no Node: " +
				"`sandboxrun init` writes a policy that has")
			return
		}
	}
}
