package starter

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// pyproject is a pyproject.toml. An item that is typed any is a string or a table.
type pyproject struct {
	Project struct {
		Python       string              `toml:"requires-python"`
		Dependencies []string            `toml:"dependencies"`
		Extras       map[string][]string `toml:"optional-dependencies"`
	}
	Groups map[string][]any `toml:"dependency-groups"`
	Build  *struct{}        `toml:"build-system"`
	Tool   struct {
		Uv     struct{ Workspace *struct{} }
		Poetry struct {
			Dependencies map[string]any
			Group        map[string]struct{ Dependencies map[string]any }
			PackageMode  *bool `toml:"package-mode"`
		}
	}
}

func readPyproject(t tree) (py pyproject) {
	_ = toml.Unmarshal([]byte(t.read("pyproject.toml")), &py) // The set-up will report a broken one.
	return py
}

func isUvRoot(above, _ tree) bool {
	return readPyproject(above).Tool.Uv.Workspace != nil && above.has("uv.lock")
}

// forTests returns the name of the extra or group that the tests need, or "".
func forTests[T any](groups map[string]T) string {
	for _, name := range []string{"test", "tests", "testing", "dev"} {
		if _, ok := groups[name]; ok {
			return name
		}
	}
	return ""
}

func planPip(p *plan) {
	py := readPyproject(p.project)
	var install []string
	for _, file := range p.project.glob("requirements.txt", "requirements[-_]dev.txt", "requirements[-_]test.txt",
		"requirements[-_]tests.txt", "dev[-_]requirements.txt", "test[-_]requirements.txt", "requirements/test.txt",
		"requirements/tests.txt", "requirements/dev.txt", "tests/requirements.txt") {
		install = append(install, "-r "+file)
	}
	needs := py.group(forTests(py.Groups), 0)
	needs = append(needs, slices.Sorted(maps.Keys(py.Tool.Poetry.Group[forTests(py.Tool.Poetry.Group)].Dependencies))...)
	extra := cmp.Or(forTests(py.Project.Extras),
		p.project.find(`(?s)extras_require.*?["'\n](test|tests|testing)["']?\s*[:=]`, "setup.*"))
	switch {
	case !py.isPackage(p.project):
		needs = slices.Concat(py.Project.Dependencies, py.Project.Extras[extra], needs)
	case extra != "":
		install = append(install, "-e '.["+extra+"]'")
	default:
		install = append(install, "-e .")
	}
	for _, need := range needs {
		if submatch(`^\w`, need) != "" {
			install = append(install, shellWord(need))
		}
	}
	runner := pythonRunner(p.project)
	if runner == "pytest" {
		install = appendNew(install, runner)
	}
	planPython(p, runner, len(install) > 0)
	if len(install) > 0 {
		tellPip(p)
		p.run("pip install " + strings.Join(install, " "))
	}
}

// isPackage reports whether pip can install the project itself.
func (py pyproject) isPackage(project tree) bool {
	mode := py.Tool.Poetry.PackageMode
	return project.has("setup.py") || py.Build != nil && (mode == nil || *mode)
}

// group returns the requirements of a dependency group, with those of the groups that it includes.
func (py pyproject) group(name string, depth int) (needs []string) {
	for _, item := range py.Groups[name] {
		switch item := item.(type) {
		case string:
			needs = append(needs, item)
		case map[string]any:
			if included, ok := item["include-group"].(string); ok && depth < 2 {
				needs = appendNew(needs, py.group(included, depth+1)...)
			}
		}
	}
	return needs
}

// planUv and planPoetry export their locks: installing from one would ask the hosts that it names, not the machine's.
func planUv(p *plan) {
	runner := pythonRunner(p.project)
	planPython(p, runner, true)
	p.add("uv")
	p.Env["UV_PROJECT_ENVIRONMENT"] = p.Env["VIRTUAL_ENV"]
	p.Env["UV_PYTHON"] = p.Env["VIRTUAL_ENV"]
	p.Env["UV_NO_SYNC"] = "true"
	settings := p.machine.home("XDG_CONFIG_HOME", ".config")
	index, others := openPythonIndexes(p, p.machine.Getenv("UV_DEFAULT_INDEX"), p.machine.Getenv("UV_INDEX_URL"),
		settings.find(`(?m)^\s*(?:index-)?url\s*=\s*["']([^"']+)`, "uv/uv.toml"))
	p.tell("UV_DEFAULT_INDEX", index)
	p.tell("UV_EXTRA_INDEX_URL", others)

	export := "uv export --quiet --frozen -o /tmp/locked.txt"
	py := readPyproject(p.root)
	if py.Tool.Uv.Workspace != nil {
		export += " --all-packages --all-extras --all-groups"
	} else {
		export += flag("--extra", forTests(py.Project.Extras)) + flag("--group", forTests(py.Groups))
	}
	p.runAtRoot()
	p.run(export, "uv pip install -r /tmp/locked.txt"+flag("", submatch(`^pytest$`, runner)))
}

func planPoetry(p *plan) {
	runner := pythonRunner(p.project)
	planPython(p, runner, true)
	p.add("poetry", "poetry-plugin-export")
	p.Env["CONDA_DEFAULT_ENV"] = "venv" // Under "base", Poetry ignores VIRTUAL_ENV.
	tellPip(p)
	py := readPyproject(p.project)
	p.run("poetry export --all-groups --without-urls -o /tmp/locked.txt"+flag("--extras", forTests(py.Project.Extras)),
		"pip install --no-deps -r /tmp/locked.txt")
	if py.isPackage(p.project) {
		p.run("poetry install --only-root")
	}
	if runner == "pytest" && p.project.find(`(?m)^name = "pytest"`, "poetry.lock") == "" {
		p.run("pip install pytest")
	}
}

// flag returns a flag with its value for the end of a command line, or nothing without a value.
func flag(name, value string) string {
	if value == "" {
		return ""
	}
	return strings.TrimRight(" "+name, " ") + " " + value
}

// planPython adds the interpreter and the gate. The default image's Python does for a project that asks for nothing.
func planPython(p *plan, runner string, installs bool) {
	py := readPyproject(p.project)
	poetrys, _ := py.Tool.Poetry.Dependencies["python"].(string)
	allowed := cmp.Or(py.Project.Python, poetrys, p.project.find(`python_requires\s*=\s*["']?([^"'\n]+)`, "setup.*"))
	version := cmp.Or(p.pinnedIn(majorMinor, ".python-version", "runtime.txt"), p.pinned("python", majorMinor))
	if version == "" && (installs || allowed != "") {
		own := submatch(`^Python `+majorMinor, p.machine.Ask(nil, "python3", "--version"))
		version = choose(allowed, own, append(series("3.%d", 13, 6, -1), series("3.%d", 14, 30, 1)...))
	}
	if version != "" || installs {
		p.add(withVersion("python", version))
	}
	if installs {
		p.Env["VIRTUAL_ENV"] = sandbox.Home + "/venv"
		p.onPath("venv/bin")
		p.run("python3 -m venv ~/venv")
	}
	if !py.isPackage(p.project) && p.project.holds("src/**/*.py") {
		p.Env["PYTHONPATH"] = path.Join(pathrule.Workdir, p.Cwd, "src")
	}
	if runner != "" {
		p.Gate = "python3 -m " + runner
	}
	for _, pattern := range []string{"test_*.py", "*_test.py"} {
		if p.project.has(pattern) {
			p.protect(pattern)
		}
	}
}

func tellPip(p *plan) {
	index, others := openPythonIndexes(p)
	p.tell("PIP_INDEX_URL", index)
	p.tell("PIP_EXTRA_INDEX_URL", others)
	p.tell("PIP_TRUSTED_HOST", plainHost(index))
	p.tell("PIP_DISABLE_PIP_VERSION_CHECK", "true")
}

// openPythonIndexes opens the first of preferred, or else pip's index, and pip's further ones.
func openPythonIndexes(p *plan, preferred ...string) (index, others string) {
	config := p.machine.Ask(nil, "python3", "-I", "-m", "pip", "config", "list")
	setting := func(name string) string {
		return cmp.Or(submatch(`(?m)^install\.`+name+`='(.*)'`, config), submatch(`(?m)^global\.`+name+`='(.*)'`, config))
	}
	addresses := []string{cmp.Or(append(preferred, p.machine.Getenv("PIP_INDEX_URL"), setting("index-url"))...)}
	if addresses[0] == "" {
		// pip knows its default, and the second host that holds the files.
		const script = "from pip._internal.models.index import PyPI as i; print(i.simple_url, 'https://' + i.file_storage_domain)"
		addresses = strings.Fields(p.machine.Ask(nil, "python3", "-I", "-c", script))
	}
	index = p.openFirst("pip", addresses...)
	p.open(addresses...)
	extra := strings.ReplaceAll(cmp.Or(p.machine.Getenv("PIP_EXTRA_INDEX_URL"), setting("extra-index-url")), `\n`, " ")
	return index, strings.Join(p.open(strings.Fields(extra)...), " ")
}

// pythonRunner picks unittest only where that finds every test. It passes over a
// plain test function, and a gate that runs no test passes every run.
func pythonRunner(t tree) string {
	if t.has("pytest.ini", "conftest.py", "tests/conftest.py") ||
		t.find(`pytest`, "pyproject.toml", "setup.cfg", "tox.ini", "*requirements*.txt") != "" {
		return "pytest"
	}
	for _, dir := range []string{"tests/", "test/", ""} {
		files := dir + "test*.py"
		const pytestStyle = `(?m)^(?:(?:async )?def test|class Test\w*:|(?:import|from) pytest)`
		switch {
		case t.has(dir+"*_test.py") || dir != "" && t.has(dir+"*/test*.py") || t.find(pytestStyle, files) != "":
			return "pytest"
		case t.has(files) && dir != "":
			return "unittest discover -s " + path.Clean(dir)
		case t.has(files):
			return "unittest"
		}
	}
	return ""
}
