package policy

import (
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
)

// reach is what a policy opens in one phase.
type reach struct {
	allow hostrule.List
	http  httprule.List
}

func (p *Policy) reach(setup bool) reach {
	var more Setup
	if setup {
		more = p.Setup
	}
	allow, _ := hostrule.ParseList(slices.Concat(p.Network.Allow, more.Allow)) // Validate reports it
	return reach{allow, httprule.ParseList(p.Network.HTTP, more.HTTP)}
}

// inEachPhase judges the entries of a key in each phase that they are open in, until one is refused.
func (j *joiner) inEachPhase(key string, entries int, judge func(i int, run, floor reach) (floorKey, breach string)) {
	phases := []bool{true}
	if key == "network.allow" || key == "network.http" {
		phases = slices.Compact([]bool{false, j.run.Setup.Run != ""})
	}
	for i := range entries {
		for _, setup := range phases {
			if floorKey, breach := judge(i, j.run.reach(setup), j.floor.reach(setup)); breach != "" {
				j.fail(yamlfile.Index(key, i), floorKey, "%s", breach)
				break
			}
		}
	}
}

// noMoreHosts holds for each phase, once the floor lists hosts for any. A host
// that the floor holds to methods and paths is no run's plain tunnel.
func noMoreHosts(j *joiner, key string) {
	own := j.run.Network.Allow
	if key == "setup.allow" {
		own = j.run.Setup.Allow
	}
	j.inEachPhase(key, len(own), func(i int, run, floor reach) (string, string) {
		hosts, _ := hostrule.Parse(own[i])
		for _, shared := range floor.alsoRead(hosts) {
			if !run.http.Reads(shared) {
				return j.hostsKey("network.http", "setup.http"), shared.String() + " is listed only under http"
			}
		}
		if j.isUnlisted(hosts, floor) {
			return j.hostsKey(key), own[i] + " is not listed"
		}
		return "", ""
	})
}

// noMoreRequests makes the floor's methods and paths the most for its hosts. A secret must always be named.
func noMoreRequests(j *joiner, key string) {
	own := j.run.Network.HTTP
	if key == "setup.http" {
		own = j.run.Setup.HTTP
	}
	j.inEachPhase(key, len(own), func(i int, _, floor reach) (string, string) {
		rule, _ := httprule.Parse(own[i])
		if j.isUnlisted(rule.Host, floor) {
			return j.hostsKey(key), own[i].Host + " is not listed"
		}
		floorKey := j.hostsKey(key, "network.http", "setup.http")
		for _, shared := range floor.alsoRead(rule.Host) {
			narrowed := rule
			narrowed.Host = shared
			if !floor.http.Covers(narrowed) {
				return floorKey, "these methods and paths are more than are listed for " + shared.String()
			}
		}
		otherSecret := func(r httprule.Rule) bool { return r.Secret != rule.Secret || r.Header != rule.Header }
		if rule.Secret != "" && !slices.DeleteFunc(floor.http, otherSecret).Covers(rule) {
			return floorKey, "the secret " + rule.Secret + " is not named for this host, header, methods and paths"
		}
		return "", ""
	})
}

// alsoRead returns the parts of hosts whose requests r holds to its rules.
func (r reach) alsoRead(hosts hostrule.Rule) (shared []hostrule.Rule) {
	for _, port := range hosts.Ports() {
		for _, names := range append(r.http.Hosts(), hosts) {
			names.Port = port
			if hosts.Names(names) && r.http.Reads(names) {
				shared = append(shared, names)
			}
		}
	}
	return shared
}

// isUnlisted also holds for a port of this machine under a floor that lists no hosts.
func (j *joiner) isUnlisted(hosts hostrule.Rule, floor reach) bool {
	mustBeListed := j.hostsKey() != "" || hosts.Host == hostrule.Localhost
	return mustBeListed && !slices.Concat(floor.allow, floor.http.Hosts()).Covers(hosts)
}

// hostsKey returns a key of the floor's that lists hosts, one of nearest if it can, or "".
func (j *joiner) hostsKey(nearest ...string) string {
	for _, key := range append(nearest, "network.allow", "setup.allow", "network.http", "setup.http") {
		if j.lists(key) {
			return key
		}
	}
	return ""
}

// noMoreVariables holds for each phase, once the floor lists variables for any. Set-up may have those of both.
func noMoreVariables(j *joiner, key string) {
	throughout := strings.TrimPrefix(key, "setup.")
	for _, floorKey := range []string{key, throughout, "setup." + throughout} {
		if j.lists(floorKey) {
			j.onlyListed(key, floorKey, key, throughout)
			return
		}
	}
}

// secretsStayOutside keeps a run from passing in what the floor names as a secret.
func (j *joiner) secretsStayOutside() {
	for _, name := range j.floor.Secrets() {
		for _, key := range j.run.keysThatGive(name) {
			j.fail(key, j.hostsKey("network.http", "setup.http"), "%s is a secret that stays outside", name)
		}
	}
}
