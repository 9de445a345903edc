// Package starter writes a first policy for a project, from the files at its top.
package starter

import (
	_ "embed"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"
)

//go:embed policy.yaml.tmpl
var source string

var policyTemplate = template.Must(template.New("policy").Parse(source))

// project is what the template needs. Whatever it takes from the project's files
// has passed a pattern, so a file's name or content cannot write a rule.
type project struct {
	Image, Setup, Gate string
	// Tool is the package manager that Setup runs, and Hosts are its registries.
	Tool         string
	Hosts        []string
	Secrets      []string
	Tests        []string
	Instructions []string
}

// Policy returns the text of a policy. registries gives a package manager's hosts, or none if they are not known.
func Policy(files fs.FS, registries func(tool string) []string) string {
	p := detect(tree{files})
	if p.Setup != "" {
		p.Hosts = registries(p.Tool)
	}
	var text strings.Builder
	if err := policyTemplate.Execute(&text, p); err != nil {
		panic(err) // The template and its data are ours.
	}
	return text.String()
}

// tree is the project's files, with the questions that detect asks of them.
type tree struct{ fs.FS }

// existing returns those of the names that exist.
func (t tree) existing(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		_, err := fs.Stat(t, name)
		return err != nil
	})
}

func (t tree) glob(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		found, _ := fs.Glob(t, pattern)
		names = append(names, found...)
	}
	return names
}

func (t tree) has(patterns ...string) bool { return len(t.glob(patterns...)) > 0 }

// find returns the last group of the pattern's first match in any of the files, or "".
func (t tree) find(pattern string, names ...string) string {
	for _, name := range names {
		if info, err := fs.Stat(t, name); err != nil || !info.Mode().IsRegular() {
			continue
		}
		data, _ := fs.ReadFile(t, name)
		if match := regexp.MustCompile(pattern).FindSubmatch(data); match != nil {
			return string(match[len(match)-1])
		}
	}
	return ""
}

func detect(t tree) project {
	var p project
	switch {
	case t.has("go.mod"):
		p = goProject(t)
	case t.has("package.json"):
		p = nodeProject(t)
	case t.has("Cargo.toml"):
		p = project{
			Image: "rust:1",
			Tool:  "cargo",
			Setup: "CARGO_HOME=~/.cargo cargo fetch",
			Gate:  "CARGO_HOME=~/.cargo cargo test --offline",
		}
	case t.has("pyproject.toml", "setup.py", "requirements.txt", "*.py", "tests/*.py", "test/*.py"):
		p = pythonProject(t)
	}
	if p.Gate == "" && t.find(`(?m)^test\s*:`, "Makefile") != "" {
		p.Gate = "make test"
	}
	for _, dir := range t.existing("tests", "test", "spec", "__tests__") {
		p.Tests = append(p.Tests, dir+"/**")
	}
	p.Secrets = append([]string{".env"}, t.existing(".env.local", ".env.development", ".env.production")...)
	p.Instructions = t.existing("CLAUDE.md", "AGENTS.md")
	return p
}

func goProject(t tree) project {
	p := project{Image: "golang:1", Gate: "go test ./...", Tests: []string{"*_test.go"}}
	if version := t.find(`(?m)^go (1\.\d+)`, "go.mod"); version != "" {
		p.Image = "golang:" + version
	}
	if t.has("go.sum") && !t.has("vendor") {
		p.Tool = "go"
		p.Setup = "go mod download"
	}
	return p
}

func nodeProject(t tree) project {
	p := project{Image: "node:lts", Tool: "npm"}
	if version := t.find(`^v?(\d+)`, ".nvmrc", ".node-version"); version != "" {
		p.Image = "node:" + version
	}
	switch {
	case t.has("pnpm-lock.yaml"):
		p.Setup = "npx --yes pnpm install --frozen-lockfile"
	case t.has("yarn.lock"):
		p.Setup = "yarn install --frozen-lockfile"
	case t.has("package-lock.json"):
		p.Setup = "npm ci"
	case t.find(`"(devD|d)ependencies"`, "package.json") != "":
		p.Setup = "npm install --no-package-lock"
	}
	script := t.find(`"test"\s*:\s*"(.+)"`, "package.json")
	if script != "" && !strings.Contains(script, "no test specified") {
		p.Gate = "npm test"
	}
	for _, pattern := range []string{"*.test.*", "*.spec.*"} {
		if t.has("src/"+pattern, "src/*/"+pattern) {
			p.Tests = append(p.Tests, "/src/**/"+pattern)
		}
	}
	return p
}

func pythonProject(t tree) project {
	var install []string
	for _, file := range t.existing("requirements.txt", "requirements-dev.txt") {
		install = append(install, "-r "+file)
	}
	if t.find(`(?m)^dependencies\s*=\s*\[\s*(#.*\s*)*["']|install_requires`, "pyproject.toml", "setup.py") != "" {
		install = append(install, "-e .")
	}
	runner := pythonRunner(t)
	if runner == "pytest" {
		install = append(install, runner)
	}
	p := project{Tool: "pip"}
	for _, pattern := range []string{"test_*.py", "*_test.py"} {
		if t.has(pattern) {
			p.Tests = append(p.Tests, "/"+pattern)
		}
	}
	python := "python3"
	if len(install) > 0 {
		python = "~/venv/bin/python"
		p.Setup = "python3 -m venv ~/venv && " + python + " -m pip install " + strings.Join(install, " ")
	}
	if runner != "" {
		p.Gate = python + " -m " + runner
	}
	return p
}

// pythonRunner picks unittest only where that finds every test. It passes over a
// plain test function, and a gate that runs no test passes every run.
func pythonRunner(t tree) string {
	if t.has("pytest.ini", "conftest.py", "tests/conftest.py") ||
		t.find(`pytest`, "pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt", "requirements-dev.txt") != "" {
		return "pytest"
	}
	for _, dir := range []string{"tests/", "test/", ""} {
		files := t.glob(dir + "test*.py")
		missed := t.glob(dir + "*_test.py")
		if dir != "" {
			missed = append(missed, t.glob(dir+"*/test*.py")...)
		}
		const pytestStyle = `(?m)^(?:(?:async )?def test|class Test\w*:|(?:import|from) pytest)`
		switch {
		case len(missed) > 0 || t.find(pytestStyle, files...) != "":
			return "pytest"
		case len(files) > 0 && dir != "":
			return "unittest discover -s " + path.Clean(dir)
		case len(files) > 0:
			return "unittest"
		}
	}
	return ""
}
