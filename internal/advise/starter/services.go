package starter

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v4"
)

var composeFiles = []string{"compose.y*ml", "docker-compose.y*ml"}

type service struct{ Run, Ready string }

// containers are the services of a compose file, or of a job of a GitHub workflow.
type containers struct {
	Services map[string]yaml.Node
	Jobs     map[string]containers
}

// addServices starts the PostgreSQL and Redis that the project's CI or compose file does, from packages.
func (p *plan) addServices() {
	for _, dir := range appendNew([]tree{p.project}, p.root) {
		for _, file := range dir.glob(append([]string{".github/workflows/*.y*ml"}, composeFiles...)...) {
			var found containers
			_ = yaml.Unmarshal([]byte(dir.read(file)), &found) // What could be read counts.
			before := len(p.Services)
			if p.addContainers(found); len(p.Services) == before {
				continue
			}
			const address = `(?m)^[\s-]*([A-Z_]*(?:DATABASE|DB|POSTGRES|PG|REDIS)[A-Z_]*)[:=]\s*["']?` +
				`((?:postgres|postgresql|redis)://(?:[\w:]+@)?(?:localhost|127\.0\.0\.1)\b[\w:/?=&-]*)["']?$`
			for _, match := range regexp.MustCompile(address).FindAllStringSubmatch(dir.read(file), 10) {
				p.Env[match[1]] = match[2]
			}
		}
	}
}

func (p *plan) addContainers(found containers) {
	for _, name := range slices.Sorted(maps.Keys(found.Jobs)) {
		p.addContainers(found.Jobs[name])
	}
	for _, name := range slices.Sorted(maps.Keys(found.Services)) {
		node := found.Services[name]
		// Ports and variables have several spellings, which are easier to search as text.
		spelled, _ := yaml.Marshal(&node)
		find := func(expression string) string { return submatch(expression, string(spelled)) }
		const image = `image: ["']?(?:[\w.-]+/)*`
		server := find(image + `(postgres|redis)\b(?:[^-]|$)`)
		if _, done := p.Services[server]; done {
			continue
		}
		switch server {
		case "redis":
			port := cmp.Or(find(`(\d{4,5}):6379`), "6379")
			p.add("redis-server")
			p.Services[server] = service{"redis-server --save '' --dir /tmp --port " + port, "redis-cli -p " + port + " ping"}
		case "postgres":
			const value = `["']?[:=]\s*["']?(\w[\w-]*)`
			user := cmp.Or(find(`POSTGRES_USER`+value), "postgres")
			p.add(withVersion("postgresql", find(image+`postgres:(\d\d)\b`)))
			p.addPostgres(user, cmp.Or(find(`POSTGRES_DB`+value), user), cmp.Or(find(`(\d{4,5}):5432`), "5432"))
		}
	}
}

func (p *plan) addPostgres(user, database, port string) {
	p.run("initdb --no-sync --auth trust --pgdata ~/postgres --username " + user)
	if database != "postgres" {
		p.run(fmt.Sprintf(`echo 'create database "%s"' | postgres --single -D ~/postgres postgres`, database))
	}
	p.Services["postgres"] = service{"postgres -F -D ~/postgres -k /tmp -p " + port, "pg_isready -h localhost -p " + port}
}
