// Package starter writes a first policy for a project, from the project's files
// and from the settings of this machine's package managers.
package starter

import (
	_ "embed"
	"fmt"
	"path"
	"slices"
	"strings"
	"text/template"

	"go.yaml.in/yaml/v4"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/advise/team"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

//go:embed policy.yaml.tmpl
var source string

// A Starter is a first policy.
type Starter struct {
	Text string
	// Workdir is the one to run it in: the project's directory, or the root of its monorepo.
	Workdir string
	// Notes say what the user must still do or decide. Text has them too, as comments.
	Notes []string
}

// plan is a policy in the making. What it takes from the project's files has passed
// a pattern or is quoted, so that they can write no key of their own.
type plan struct {
	machine Machine
	// project is the directory that was asked for, and root that of its monorepo, or the same.
	project, root tree

	Cwd           string
	Packages      []string
	Env, SetupEnv map[string]string
	// Setup holds the lines of a script.
	Setup, Cache []string
	// Hosts come from the machine's settings. ProjectHosts come from the project's, and are only comments.
	Hosts, ProjectHosts, Ranges []string
	Services                    map[string]service
	Gate                        string
	Secrets, Tests              []string
	Instructions                []string
	Team                        team.Lines
	Notes                       []string
}

// For returns a policy for the project in dir, an absolute path.
func For(dir string, machine Machine) Starter {
	p := planTool(tree(dir), machine)
	if p.Gate == "" && p.project.find(`(?m)^test\s*:`, "Makefile") != "" {
		p.Gate = "make test"
	}
	if p.Gate != "" {
		p.addServices()
	}
	p.addRules()
	p.mentionImages()
	if p.Cwd != "" {
		p.note("This is %s of a monorepo: run with -C %s to make its root the workdir.", p.Cwd, shellWord(p.project.pathTo(p.root)))
	}
	var out strings.Builder
	policy := template.Must(template.New("policy").Funcs(template.FuncMap{"yaml": scalar, "list": list}).Parse(source))
	if err := policy.Execute(&out, p); err != nil {
		panic(err) // The template and its data's type are ours.
	}
	return Starter{Text: out.String(), Workdir: string(p.root), Notes: p.Notes}
}

func newPlan(project, root tree, machine Machine) *plan {
	p := &plan{
		machine: machine, project: project, root: root,
		Env: map[string]string{}, SetupEnv: map[string]string{}, Services: map[string]service{},
	}
	if root != project {
		p.Cwd = root.pathTo(project)
	}
	return p
}

func (p *plan) add(packages ...string) { p.Packages = appendNew(p.Packages, packages...) }

func (p *plan) run(lines ...string) { p.Setup = append(p.Setup, lines...) }

// runAtRoot moves the rest of the set-up to the monorepo's root.
func (p *plan) runAtRoot() {
	if p.Cwd != "" {
		p.run("cd " + pathrule.Workdir)
	}
}

// onPath puts a directory of the sandbox's HOME before all other programs.
func (p *plan) onPath(dir string) {
	p.Env["PATH"] = path.Join(sandbox.Home, dir) + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
}

func (p *plan) note(format string, args ...any) {
	p.Notes = appendNew(p.Notes, text.Line(fmt.Sprintf(format, args...)))
}

// find searches the project's files of these names, then those of its monorepo's root.
func (p *plan) find(pattern string, names ...string) string {
	if found := p.project.find(pattern, names...); found != "" {
		return found
	}
	return p.root.find(pattern, names...)
}

func (p *plan) addRules() {
	for _, dir := range p.project.glob("tests", "test", "spec", "__tests__") {
		p.Tests = append(p.Tests, dir+"/**")
	}
	secrets := []string{".env.local", ".env.development", ".env.production"}
	p.Secrets = appendNew([]string{".env"}, slices.Concat(p.project.glob(secrets...), p.root.glob(secrets...))...)
	p.Instructions = p.root.glob("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
	p.Team = team.Copy(string(p.root))
	if len(p.root.glob(".claude", ".mcp.json")) > 0 {
		p.note("The project's set-up for Claude Code is copied. Read its hooks and servers, and the comments on what is not.")
	}
	if p.Cwd != "" && len(p.project.glob(".claude", ".mcp.json", "CLAUDE.md")) > 0 {
		p.note("What %s itself has for Claude Code is left out: only the root's is copied.", p.Cwd)
	}
}

// protect makes the project's files that match a pattern read-only.
func (p *plan) protect(pattern string) {
	if !strings.ContainsAny(p.Cwd, `*?[]{}()\`) {
		p.Tests = append(p.Tests, "/"+path.Join(p.Cwd, pattern))
	}
}

func (p *plan) mentionImages() {
	for _, dir := range appendNew([]tree{p.project}, p.root) {
		name := func(file string) string { return path.Join(p.project.pathTo(dir), file) }
		for _, file := range dir.glob("Dockerfile", "Containerfile") {
			p.note("To use %[1]s as the image, add `image: dockerfile:%[1]s`. Docker builds it outside the sandbox.", name(file))
		}
		for _, file := range dir.glob(".devcontainer/devcontainer.json", ".devcontainer.json") {
			p.note("To use the dev container as the image, add `image: devcontainer:%s`. Docker builds it outside the sandbox.",
				name(file))
		}
		for _, file := range dir.glob(composeFiles...) {
			p.note("%s is not run. Each server that the tests need belongs under `packages` and `services`.", name(file))
		}
	}
}

func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// scalar spells text as YAML on one line, for a place outside brackets.
func scalar(s string) string {
	var read map[string]any
	if yaml.Unmarshal([]byte("key: "+s), &read) == nil && read["key"] == s && s == text.Line(s) {
		return s
	}
	return fmt.Sprintf("%q", s)
}

// list spells a list as YAML on one line.
func list(items []string) string {
	spelled := make([]string, len(items))
	for i, item := range items {
		if spelled[i] = scalar(item); strings.ContainsAny(item, ",[]{}?:") {
			spelled[i] = fmt.Sprintf("%q", item)
		}
	}
	return "[" + strings.Join(spelled, ", ") + "]"
}

// shellWord quotes one word for bash, on one line.
func shellWord(word string) string {
	quoted, err := syntax.Quote(word, syntax.LangBash)
	if err != nil {
		return "''" // It holds a NUL.
	}
	return quoted
}
