package scripts

import "strings"

var packageManagers = strings.Fields("npm npx pnpm pnpx yarn bun bunx corepack node turbo nx lerna")

// tools names the files that decide what a tool runs, and what it calls a failure.
// A name counts in any directory of the project. A path with a slash counts where the gate runs.
var tools = []struct{ programs, files string }{
	{"make gmake", "Makefile GNUmakefile *.mk Makefile.*"},
	{"just", "justfile .justfile *.just"},
	{"task", "Taskfile*.yml Taskfile*.yaml"},
	{"mise", "mise*.toml .mise*.toml"},
	{"cmake ctest", "CMakeLists.txt *.cmake CMake*Presets.json"},
	{"meson ninja", "meson.build meson.options meson_options.txt"},
	{"bazel bazelisk", "BUILD BUILD.bazel MODULE.bazel *.bzl .bazelrc"},

	{strings.Join(packageManagers, " "), "package.json .npmrc .yarnrc .yarnrc.yml pnpm-workspace.yaml .pnpmfile.cjs bunfig.toml"},
	{"turbo nx lerna", "turbo.json nx.json project.json lerna.json"},
	// A package's script may start any of the test runners, also in a workspace that we do not read.
	{
		strings.Join(packageManagers, " ") + " jest vitest mocha ava playwright cypress karma c8 nyc",
		"package.json jest.config.* jest.setup.* setupTests.* vitest.config.* vitest.workspace.* vitest.setup.* vite.config.* " +
			".mocharc* ava.config.* playwright.config.* cypress.config.* karma.conf.* .c8rc* .nycrc* .taprc babel.config.* .babelrc*",
	},
	{"tsc vue-tsc", "tsconfig*.json"},
	{"eslint", "eslint.config.* .eslintrc* .eslintignore"},
	{"prettier", "prettier.config.* .prettierrc* .prettierignore"},
	{"biome", "biome.json biome.jsonc"},
	{"deno", "deno.json deno.jsonc"},

	{"python python3 pytest unittest", "sitecustomize.py usercustomize.py"},
	{
		"pytest py.test tox nox hatch pdm poe",
		"conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml pyproject.toml tox.ini setup.cfg .coveragerc",
	},
	{"tox nox hatch invoke", "tox.toml noxfile.py hatch.toml tasks.py"},
	{"uv poetry pipenv pixi", "pyproject.toml uv.toml Pipfile pixi.toml"},
	{
		"coverage ruff mypy pyright flake8 pylint black",
		"pyproject.toml setup.cfg tox.ini .coveragerc ruff.toml .ruff.toml mypy.ini .mypy.ini pyrightconfig.json .flake8 *pylintrc",
	},

	{"go gotestsum", "go.mod go.work"},
	{"golangci-lint", ".golangci.*"},
	{"cargo", "Cargo.toml build.rs rust-toolchain* *clippy.toml .cargo/config .cargo/config.toml .config/nextest.toml"},
	{"rake rspec rails rubocop", "Rakefile *.rake .rspec spec_helper.rb rails_helper.rb test_helper.rb .rubocop.yml .bundle/config"},
	{"mvn mvnw", "pom.xml .mvn/maven.config .mvn/jvm.config"},
	{"gradle gradlew", "*.gradle *.gradle.kts gradle.properties"},
	{"sbt", "*.sbt"},
	{"dotnet", "*.csproj *.fsproj *.sln Directory.Build.* *.runsettings"},
	{"composer phpunit pest", "composer.json phpunit.xml phpunit.xml.dist phpunit.dist.xml"},
	{"mix", "mix.exs test_helper.exs"},
	{"swift", "Package.swift"},
}

// packageKeys are the members of package.json that define a gate. Dependencies do not.
var packageKeys = strings.Fields("scripts config workspaces packageManager jest mocha ava tap c8 nyc babel eslintConfig prettier")
