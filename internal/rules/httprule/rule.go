// Package httprule parses and matches the entries of network.http: which
// methods and paths a host takes, and which secret it is given.
package httprule

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// Entry is a rule as a policy spells it: the type under policy.HTTPHost.
type Entry = struct {
	Host    string   `yaml:"host,shorthand"`
	Methods []string `yaml:"methods"`
	Paths   []string `yaml:"paths"`
	Secret  string   `yaml:"secret"`
	Header  string   `yaml:"header"`
}

// Rule lets some requests through to a host.
type Rule struct {
	Host    hostrule.Rule
	Methods []string
	// Paths is nil for every path.
	Paths []Pattern
	// Secret is a variable's name, or "". Header is where its placeholder is swapped.
	Secret, Header string
}

var (
	methodName = regexp.MustCompile(`^[A-Z][A-Z-]*$`)
	// These frame a request or route it, so they are ours to write.
	ownHeader = regexp.MustCompile(
		`^(Host|Connection|Keep-Alive|Upgrade|Te|Trailer|Transfer-Encoding|Accept-Encoding|Range|(Content|Proxy|X-Forwarded)-.*)$`)
)

// Parse checks an entry and fills in its defaults. Its error reads "cause: fix".
func Parse(e Entry) (r Rule, err error) {
	if strings.TrimSpace(e.Host) == "" {
		return r, errors.New("the entry names no host: add one, as in host: api.example.com")
	}
	if r.Host, err = hostrule.Parse(e.Host); err != nil {
		return r, err
	}
	if r.Methods, err = parseMethods(e.Methods); err != nil {
		return r, err
	}
	if e.Paths != nil && len(e.Paths) == 0 {
		return r, errors.New("paths is empty, so nothing would pass: name a path, or leave the key out for all")
	}
	for _, path := range e.Paths {
		pattern, err := parsePattern(path)
		if err != nil {
			return r, err
		}
		r.Paths = append(r.Paths, pattern)
	}
	r.Secret = e.Secret
	r.Header = http.CanonicalHeaderKey(cmp.Or(strings.TrimSpace(e.Header), "Authorization"))
	switch {
	case e.Secret == "" && e.Header != "":
		return r, errors.New("header says where a secret goes, and there is none: add secret: NAME")
	case e.Secret != "" && r.Host.Wildcard:
		return r, errors.New("a secret goes only to a host that is named exactly: write the name without *")
	case !httpguts.ValidHeaderFieldName(r.Header) || ownHeader.MatchString(r.Header):
		return r, errors.New("this header cannot carry a secret: write only a name, such as X-Api-Key")
	}
	return r, nil
}

func parseMethods(names []string) (methods []string, err error) {
	if names == nil {
		return []string{http.MethodGet, http.MethodHead}, nil
	}
	if len(names) == 0 {
		return nil, errors.New("methods is empty, so nothing would pass: name one, or leave the key out for GET and HEAD")
	}
	for _, name := range names {
		method := strings.ToUpper(strings.TrimSpace(name))
		switch {
		case !methodName.MatchString(method):
			return nil, fmt.Errorf("%q is not a method: name each, as in [GET, POST]", name)
		case method == http.MethodConnect, method == http.MethodTrace:
			return nil, fmt.Errorf("%s would get past the rules, or quote the secret: remove it", method)
		}
		methods = append(methods, method)
	}
	return methods, nil
}

// String describes the rule, as in "api.example.com: GET, HEAD on /v1/**, with TOKEN in Authorization".
func (r Rule) String() string {
	text := r.Host.String() + ": " + strings.Join(r.Methods, ", ")
	for i, pattern := range r.Paths {
		if i == 0 {
			text += " on"
		}
		text += " " + pattern.text
	}
	if r.Secret != "" {
		text += ", with " + r.Secret + " in " + r.Header
	}
	return text
}

// Placeholder is what stands for a secret inside. No placeholder holds another.
func Placeholder(name string) string { return "sandboxrun-" + name + "-placeholder" }

// List holds the rules of one phase. A request passes if any of them lets it.
type List []Rule

// ParseList parses the entries of a valid policy. A bad one, which Validate reports, is left out.
func ParseList[E ~Entry](lists ...[]E) (list List) {
	for _, entry := range slices.Concat(lists...) {
		if rule, err := Parse(Entry(entry)); err == nil {
			list = append(list, rule)
		}
	}
	return list
}

// Hosts returns what the rules open.
func (l List) Hosts() (hosts hostrule.List) {
	for _, rule := range l {
		hosts = append(hosts, rule.Host)
	}
	return hosts
}

// Reads reports whether what is sent to these hosts is held to the rules. That
// is so on every port of a named host, or another entry could open a tunnel to
// the same server. Each port of localhost is a server of its own.
func (l List) Reads(hosts hostrule.Rule) bool {
	return slices.ContainsFunc(l, func(r Rule) bool {
		if hosts.Host == hostrule.Localhost {
			return hostrule.List{r.Host}.Covers(hosts)
		}
		return r.Host.Names(hosts)
	})
}

// For returns the rules for one port of a host.
func (l List) For(host hostrule.Host, port uint16) List {
	return slices.DeleteFunc(slices.Clone(l), func(r Rule) bool { return !hostrule.List{r.Host}.Allows(host, port) })
}

// Passing returns the rules that let a request through. path is escaped, and as [Normalise] gave it.
func (l List) Passing(method, path string) List {
	readings, err := read(path)
	return slices.DeleteFunc(slices.Clone(l), func(r Rule) bool {
		matches := func(p Pattern) bool { return err == nil && p.covers(readings) }
		return !slices.Contains(r.Methods, method) || r.Paths != nil && !slices.ContainsFunc(r.Paths, matches)
	})
}

// Covers reports whether the list lets through all that rule does. It may say
// no where only several patterns together would cover one.
func (l List) Covers(rule Rule) bool {
	patterns := rule.Paths
	if patterns == nil {
		patterns = []Pattern{everyPath}
	}
	for _, port := range rule.Host.Ports() {
		hosts := rule.Host
		hosts.Port = port
		for _, method := range rule.Methods {
			for _, pattern := range patterns {
				if !slices.ContainsFunc(l, func(r Rule) bool { return r.covers(hosts, method, pattern) }) {
					return false
				}
			}
		}
	}
	return true
}

func (r Rule) covers(hosts hostrule.Rule, method string, pattern Pattern) bool {
	return hostrule.List{r.Host}.Covers(hosts) && slices.Contains(r.Methods, method) &&
		(r.Paths == nil || slices.ContainsFunc(r.Paths, func(p Pattern) bool { return p.covers(pattern.readings) }))
}
