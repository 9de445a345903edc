package starter

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
)

func isGoRoot(above, project tree) bool {
	used := `(?m)(?:^|\s)"?(?:\./)?` + regexp.QuoteMeta(above.pathTo(project)) + `/?"?(?:\s|$)`
	return above.find(used, "go.work") != "" || above.has(".git") && project.find(`=>\s*\.\./`, "go.mod") != ""
}

func planGo(p *plan) {
	version := cmp.Or(
		p.root.find(`(?m)^toolchain go`+majorMinor, "go.work"), p.root.find(`(?m)^go `+majorMinor, "go.work"),
		p.project.find(`(?m)^toolchain go`+majorMinor, "go.mod"), p.project.find(`(?m)^go `+majorMinor, "go.mod"))
	if !allows(">=1.21", version) {
		version = "" // Before 1.21 the line did not say which release the module needs.
	}
	p.add(withVersion("go", cmp.Or(p.pinnedIn(majorMinor, ".go-version"), p.pinned("go|golang", majorMinor), version)))
	if usesCgo(p.project) {
		p.add("c-compiler")
	}
	p.Env["GOTOOLCHAIN"] = "local"
	p.Tests = []string{"*_test.go"}

	packages := "./..."
	if !p.project.has("go.mod") {
		packages = `$(go list -m -f '{{.Dir}}/...')`
	}
	p.Gate = "go test " + packages
	if p.root.holds("**/go.sum") && !p.project.has("vendor/modules.txt") {
		openGoProxies(p)
		p.run("go mod download")
	}
	p.run("go test -exec true " + packages + " >/dev/null || true # compiles the tests, and runs none")
}

func usesCgo(project tree) bool {
	importsC := regexp.MustCompile(`(?m)^import "C"`)
	return project.find(`mattn/go-sqlite3|confluent-kafka-go|go-duckdb`, "go.mod") != "" ||
		project.search("**/*.go", func(name string) bool { return importsC.MatchString(project.read(name)) })
}

func openGoProxies(p *plan) {
	// Without Go on this machine, its variables still count.
	settings := struct{ GOPROXY, GOSUMDB, GONOSUMDB string }{GOPROXY: p.machine.Getenv("GOPROXY")}
	_ = json.Unmarshal([]byte(p.machine.Ask(nil, "go", "env", "-json", "GOPROXY", "GOSUMDB", "GONOSUMDB")), &settings)
	proxies := strings.FieldsFunc(settings.GOPROXY, func(r rune) bool { return r == ',' || r == '|' })
	if p.openFirst("Go", proxies...) == "" {
		return
	}
	p.tell("GOPROXY", strings.Join(p.open(proxies...), ","))
	p.tell("GONOSUMDB", settings.GONOSUMDB)
	// Go asks the checksum database only about a module that go.sum lacks.
	if settings.GOSUMDB == "off" {
		p.tell("GOSUMDB", "off")
	} else {
		p.open("https://" + submatch(`^[\w.-]+`, settings.GOSUMDB))
	}
}
