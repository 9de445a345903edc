package starter

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// manifest is a package.json.
type manifest struct {
	PackageManager                                      string
	Engines, Volta, Scripts                             map[string]string
	Workspaces                                          json.RawMessage
	Dependencies, DevDependencies, OptionalDependencies map[string]string
}

func readManifest(t tree) (m manifest) {
	_ = json.Unmarshal([]byte(t.read("package.json")), &m) // A field of another type is left out, and the rest is read.
	return m
}

func (m manifest) hasTests() bool {
	return m.Scripts["test"] != "" && !strings.Contains(m.Scripts["test"], "no test specified")
}

// packageManager returns the one that a package.json declares.
func packageManager(t tree) (name, version string) {
	name, version, _ = strings.Cut(readManifest(t).PackageManager, "@")
	if name == "" && t.has("pnpm-workspace.yaml") {
		name = "pnpm"
	}
	return name, submatch(`^\d+\.\d+\.\d+(?:-[\w.]+)?`, version)
}

func isNodeWorkspace(t tree) bool {
	return t.has("pnpm-workspace.yaml") || readManifest(t).Workspaces != nil
}

func isNodeRoot(above, _ tree) bool { return isNodeWorkspace(above) }

func nodeVersion(p *plan) string {
	project, root := readManifest(p.project), readManifest(p.root)
	longTerm := map[string]string{"fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
	pinned := cmp.Or(
		p.pinnedIn(major, ".nvmrc", ".node-version"), longTerm[strings.ToLower(p.find(`(?i)lts/(\w+)`, ".nvmrc", ".node-version"))],
		p.pinned("node|nodejs", major), submatch(`^`+major, cmp.Or(project.Volta["node"], root.Volta["node"])))
	if pinned != "" {
		return pinned
	}
	own := submatch(`^v`+major, p.machine.Ask(nil, "node", "--version"))
	return choose(cmp.Or(project.Engines["node"], root.Engines["node"]), own,
		append(series("%d", 24, 10, -2), series("%d", 25, 40, 1)...))
}

// planNode adds what the three package managers share. all runs the tests of every package of a monorepo.
func planNode(p *plan, tool, all string) {
	p.add(withVersion("nodejs", nodeVersion(p)))
	p.Env["CI"] = "true" // or test runners watch for changes
	p.Env["NPM_CONFIG_UPDATE_NOTIFIER"] = "false"
	const native = `(?m)(?:^|[\s"/])(?:node-addon-api|nan|prebuild-install|better-sqlite3)["@:]`
	if p.project.has("binding.gyp") || p.root.find(native, "package.json", "package-lock.json", "pnpm-lock.yaml",
		"yarn.lock") != "" {
		p.add("cxx-compiler")
	}
	switch {
	case readManifest(p.project).hasTests():
		p.Gate = tool + " test"
	case p.Cwd == "" && isNodeWorkspace(p.root):
		p.Gate = all
	}
	for _, pattern := range []string{"src/**/*.test.*", "src/**/*.spec.*", "*.test.*", "test.js"} {
		if p.project.holds(pattern) {
			p.protect(pattern)
		}
	}
}

// openNpmRegistries returns the machine's main registry. Scopes may have others.
func openNpmRegistries(p *plan) string {
	// npm's own list has every level of its settings, but leaves out a URL with a login.
	settings := map[string]string{}
	line := regexp.MustCompile(`(?m)^\s*((?:@[\w.-]+:)?registry)\s*=\s*"?([^\s"]+)`)
	for _, match := range line.FindAllStringSubmatch(tree(p.machine.Getenv("HOME")).read(".npmrc"), -1) {
		settings[match[1]] = match[2]
	}
	_ = json.Unmarshal([]byte(p.machine.Ask(nil, "npm", "config", "list", "--json")), &settings) // Only text is read.
	main := p.openFirst("npm", p.machine.Getenv("NPM_CONFIG_REGISTRY"), p.machine.Getenv("npm_config_registry"),
		settings["registry"])
	p.tell("NPM_CONFIG_REGISTRY", main)
	for _, scope := range slices.Sorted(maps.Keys(settings)) {
		if !regexp.MustCompile(`^@[\w.-]+:registry$`).MatchString(scope) {
			continue
		}
		for _, url := range p.open(settings[scope]) {
			p.run("echo " + shellWord(scope+"="+url+"/") + " >>~/.npmrc")
		}
	}
	return main
}

// installManager takes pnpm or Yarn from the registry, which has every version of them for every Node.
func installManager(p *plan, spec string) {
	p.onPath(".local/bin")
	p.run("npm install --global --no-audit --no-fund --prefix ~/.local " + spec)
	p.runAtRoot()
}

func managerVersion(p *plan, name string) string {
	_, declared := packageManager(p.root)
	const exact = `(\d+\.\d+\.\d+)`
	return cmp.Or(declared, p.pinned(name, exact), submatch(`^`+exact, readManifest(p.root).Volta[name]))
}

func planNpm(p *plan) {
	planNode(p, "npm", "npm test --workspaces --if-present")
	m := readManifest(p.root)
	if len(m.Dependencies)+len(m.DevDependencies)+len(m.OptionalDependencies) == 0 && m.Workspaces == nil {
		return
	}
	openNpmRegistries(p)
	p.runAtRoot()
	if p.root.has("package-lock.json", "npm-shrinkwrap.json") {
		p.run("npm ci --no-audit --no-fund")
	} else {
		p.run("npm install --no-package-lock --no-audit --no-fund")
	}
}

func planPnpm(p *plan) {
	planNode(p, "pnpm", "pnpm --recursive test")
	p.tell("PNPM_CONFIG_REGISTRY", openNpmRegistries(p))
	p.Env["PNPM_CONFIG_VERIFY_DEPS_BEFORE_RUN"] = "false" // or it installs again, with no network
	forLock := map[string]string{"5": "7", "6": "8"}[p.root.find(`^lockfileVersion: ["']?(\d+)`, "pnpm-lock.yaml")]
	allowed := choose(readManifest(p.root).Engines["pnpm"], "", []string{"10", "9", "11"})
	installManager(p, "pnpm@"+cmp.Or(managerVersion(p, "pnpm"), forLock, allowed, "latest"))
	// Left to itself, it keeps its store in the workdir.
	p.run("pnpm install --store-dir ~/.pnpm-store " + lockFlag(p, "pnpm-lock.yaml"))
}

func lockFlag(p *plan, lock string) string {
	if p.root.has(lock) {
		return "--frozen-lockfile"
	}
	return "--no-lockfile"
}

func planYarn(p *plan) {
	version := managerVersion(p, "yarn")
	format := p.root.find(`(?m)^__metadata:\s+version: (\d+)`, "yarn.lock")
	if format != "" || allows(">=2", version) {
		planBerry(p, cmp.Or(version, map[string]string{"4": "2", "5": "3", "6": "3"}[format], "4"))
		return
	}
	planNode(p, "yarn", "yarn workspaces run test")
	registry := openNpmRegistries(p)
	p.tell("YARN_REGISTRY", registry)
	installManager(p, "yarn@"+cmp.Or(version, "1"))
	install := "install " + lockFlag(p, "yarn.lock")
	if registry != "" && p.root.find(`(?m)^  resolved "https?://`, "yarn.lock") != "" {
		p.run("# yarn.lock names a registry of its own. In a copy, fill the cache from yours.",
			"cp -R . ~/copy",
			`sed -Ei "s#https?://[^/]+/((@[^/]+/)?[^/]+/-/)#$YARN_REGISTRY/\1#" ~/copy/yarn.lock`,
			"yarn --cwd ~/copy "+install+" --ignore-scripts",
			"rm -rf ~/copy")
		install += " --offline"
	}
	p.run("yarn " + install)
}

// planBerry is for Yarn 2 and later.
func planBerry(p *plan, version string) {
	planNode(p, "yarn", "yarn workspaces foreach --all run test")
	registry := openNpmRegistries(p)
	p.tell("YARN_NPM_REGISTRY_SERVER", registry)
	p.tell("YARN_UNSAFE_HTTP_WHITELIST", plainHost(registry))
	if p.root.find(`(?m)^yarnPath:`, ".yarnrc.yml") != "" {
		installManager(p, "yarn@1") // It hands over to the project's own copy.
	} else {
		installManager(p, "@yarnpkg/cli-dist@"+version)
	}
	p.run("yarn install --immutable")
}
