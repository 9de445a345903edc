package starter

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sandboxrun/sandboxrun/sandbox"
)

func isCargoWorkspace(t tree) bool { return t.find(`(?m)^\[workspace[\].]`, "Cargo.toml") != "" }

func isCargoRoot(above, project tree) bool {
	return isCargoWorkspace(above) && !isCargoWorkspace(project)
}

func planCargo(p *plan) {
	const toolchain = "rust-toolchain*"
	p.add(withVersion("rust", cmp.Or(p.find(`(?m)^(?:channel\s*=\s*["'])?`+majorMinor, toolchain), p.pinned("rust", majorMinor))))
	if p.find(`nightly|beta`, toolchain) != "" {
		p.note("The project asks for an unstable Rust, and gets the stable one.")
	}
	p.Env["CARGO_TARGET_DIR"] = sandbox.Home + "/target"
	p.Gate = "cargo test --offline"
	if isCargoWorkspace(p.project) {
		p.Gate += " --workspace"
	}
	hasDependencies := p.root.search("**/Cargo.toml", func(name string) bool {
		return submatch(`(?m)^\[.*dependencies(?:\.|\]\s*(?:#.*\s*)*[^\s\[#])`, p.root.read(name)) != ""
	})
	if hasDependencies {
		openCargoRegistries(p)
	}
	p.run("cargo fetch", p.Gate+" --no-run || true # compiles the tests")
}

func openCargoRegistries(p *plan) {
	home := p.machine.home("CARGO_HOME", ".cargo")
	var config struct {
		Source map[string]struct {
			ReplaceWith string `toml:"replace-with"`
			Registry    string
		}
		Registries map[string]struct{ Index string }
	}
	_ = toml.Unmarshal([]byte(cmp.Or(home.read("config.toml"), home.read("config"))), &config)
	replacement := config.Source["crates-io"].ReplaceWith
	mirror, isSparse := strings.CutPrefix(cmp.Or(config.Source[replacement].Registry, config.Registries[replacement].Index),
		"sparse+")

	// Cargo cannot be asked for its default. It keeps a folder for each index that it has used, with where the files are.
	var indexes, files []string
	for _, file := range home.glob("registry/index/*/config.json") {
		host := submatch(`^(.+)-\w+$`, path.Base(path.Dir(file)))
		if !isSparse || host == submatch(`//(?:[^/@]*@)?([^/:]+)`, mirror) {
			indexes = append(indexes, "https://"+host)
			files = append(files, home.find(`"dl"\s*:\s*"(https?://[^/"]+)`, file))
		}
	}
	if !isSparse {
		p.openFirst("Cargo", indexes...)
		p.open(indexes...)
	} else if url := p.openFirst("Cargo", mirror); url != "" {
		p.run("mkdir -p ~/.cargo", `echo 'source.crates-io.replace-with = "mirror"' >~/.cargo/config.toml`,
			fmt.Sprintf(`echo 'source.mirror.registry = "sparse+%s/"' >>~/.cargo/config.toml`, url))
	}
	p.open(files...)
}
