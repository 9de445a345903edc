package starter

import (
	"path/filepath"
	"regexp"
	"slices"
)

// A language has what its package managers share.
type language struct {
	name string
	// marks are the files that show a project of this language.
	marks []string
	// standalone are those that show that it is not part of a monorepo above it.
	standalone []string
	// isRoot reports whether a directory above the project is the root of its monorepo.
	isRoot func(above, project tree) bool
	// settings are the project's own files that may name registries.
	settings []string
	// tools has the default last.
	tools []tool
}

// A tool is a package manager.
type tool struct {
	name string
	// lock shows that the project uses this tool.
	lock string
	// inputs are the files that key the snapshot, besides the lock.
	inputs []string
	// plan adds packages, the set-up with its hosts, and the gate.
	plan func(*plan)
}

// languages is all that init knows. Of several in one project, the first with tests counts.
func languages() []language {
	node := []string{"**/package.json", ".npmrc", "patches/**"}
	python := []string{"**/pyproject.toml", "setup.py", "setup.cfg", "**/*requirements*.txt", "requirements/*.txt"}
	return []language{
		{
			name: "Go", marks: []string{"go.mod", "go.work"}, standalone: []string{"go.work"}, isRoot: isGoRoot,
			tools: []tool{{"go", "go.work", []string{"**/go.mod", "**/go.sum"}, planGo}},
		},
		{
			name: "Node", marks: []string{"package.json"}, isRoot: isNodeRoot,
			standalone: []string{"pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock", "package-lock.json"},
			settings:   []string{".npmrc", ".yarnrc", ".yarnrc.yml"},
			tools: []tool{
				{"pnpm", "pnpm-lock.yaml", append(node, "pnpm-workspace.yaml"), planPnpm},
				{"yarn", "yarn.lock", append(node, ".yarnrc", ".yarnrc.yml", ".yarn/patches/**"), planYarn},
				{"npm", "package-lock.json", append(node, "npm-shrinkwrap.json"), planNpm},
			},
		},
		{
			name: "Rust", marks: []string{"Cargo.toml"}, standalone: []string{"Cargo.lock"}, isRoot: isCargoRoot,
			settings: []string{".cargo/config.toml"},
			tools:    []tool{{"cargo", "Cargo.lock", []string{"**/Cargo.toml", ".cargo/config.toml"}, planCargo}},
		},
		{
			name: "Maven", marks: []string{"pom.xml"}, isRoot: isMavenRoot,
			tools: []tool{{"maven", "pom.xml", []string{"**/pom.xml", ".mvn/*.*"}, planMaven}},
		},
		{
			name: "Gradle", marks: []string{"build.gradle*", "settings.gradle*"}, standalone: []string{"settings.gradle*"},
			isRoot: func(above, _ tree) bool { return above.has("settings.gradle*") },
			tools: []tool{{"gradle", "gradle.lockfile",
				[]string{"**/*.gradle", "**/*.gradle.kts", "gradle.properties", "gradle/*.toml"}, planGradle}},
		},
		{
			name: "Python", standalone: []string{"uv.lock", "poetry.lock"}, isRoot: isUvRoot,
			marks:    []string{"pyproject.toml", "setup.py", "requirements*.txt", "*.py", "tests/*.py", "test/*.py"},
			settings: []string{"pyproject.toml", "uv.toml", "requirements*.txt"},
			tools: []tool{
				{"uv", "uv.lock", python, planUv},
				{"poetry", "poetry.lock", python, planPoetry},
				{"pip", "requirements.txt", python, planPip},
			},
		},
	}
}

// planTool plans for the project's package manager, if it has one.
func planTool(project tree, machine Machine) *plan {
	found := slices.DeleteFunc(languages(), func(l language) bool { return !project.has(l.marks...) })
	chosen, name := newPlan(project, project, machine), ""
	for _, l := range found {
		if chosen.Gate != "" {
			break
		}
		if p := l.plan(project, machine); p.Gate != "" || name == "" {
			chosen, name = p, l.name
		}
	}
	for _, l := range found {
		if l.name != name {
			chosen.note("This policy is for the project's %s part. It installs and tests nothing of its %s part.", name, l.name)
		}
	}
	return chosen
}

func (l language) plan(project tree, machine Machine) *plan {
	p := newPlan(project, l.root(project, tree(machine.Getenv("HOME"))), machine)
	t := l.tool(p.root)
	t.plan(p)
	if len(p.Setup) == 0 {
		return p
	}
	for _, pattern := range appendNew([]string{t.lock}, t.inputs...) {
		if p.root.holds(pattern) {
			p.Cache = append(p.Cache, pattern)
		}
	}
	// A repository must not pick the hosts that its set-up may reach.
	setting := regexp.MustCompile(`(?im)^[^#;\n]*(?:registry|index|\burl)[\w-]*["']?[\s=:]+["']?(?:sparse\+)?(https?://[^\s"']+)`)
	for _, file := range p.root.glob(l.settings...) {
		for _, match := range setting.FindAllStringSubmatch(p.root.read(file), 20) {
			if r, ok := parseRegistry(match[1]); ok && !slices.Contains(p.Hosts, r.host) {
				p.ProjectHosts = appendNew(p.ProjectHosts, r.host)
				p.note("The project's %s names %s. It stays closed: if you trust it, add it to setup.http.", file, r.host)
			}
		}
	}
	return p
}

// root returns the root of the project's monorepo, or the project. It lies neither outside the repository nor at home.
func (l language) root(project, home tree) tree {
	root := project
	for dir := project; !dir.has(".git") && !root.has(l.standalone...); {
		above := tree(filepath.Dir(string(dir)))
		if above == home || filepath.Dir(string(above)) == string(above) {
			break
		}
		if dir = above; l.isRoot(dir, root) {
			root = dir
		}
	}
	return root
}

func (l language) tool(root tree) tool {
	declared, _ := packageManager(root)
	i := slices.IndexFunc(l.tools, func(t tool) bool { return t.name == declared })
	if i < 0 {
		i = slices.IndexFunc(l.tools, func(t tool) bool { return root.has(t.lock) })
	}
	if i < 0 {
		i = len(l.tools) - 1
	}
	return l.tools[i]
}
