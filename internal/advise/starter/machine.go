package starter

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
)

// Machine is what init may ask of the machine that it runs on. What cannot be found out is empty.
type Machine struct {
	Getenv func(name string) string
	// Ask returns a command's output. It runs in a directory that holds only the given files.
	Ask     func(files map[string]string, command ...string) string
	Resolve func(host string) []netip.Addr
}

// ThisMachine asks the real programs and name servers.
func ThisMachine(ctx context.Context) Machine {
	return Machine{
		Getenv: os.Getenv,
		Ask:    func(files map[string]string, command ...string) string { return ask(ctx, files, command) },
		Resolve: func(host string) []netip.Addr {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
			return addresses
		},
	}
}

func ask(ctx context.Context, files map[string]string, command []string) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.WaitDelay = time.Second
	// In the project or below /tmp, someone else's .npmrc would pick the hosts, and a go.mod the toolchain.
	cmd.Dir = "/"
	if len(files) > 0 {
		dir, remove, err := disk.TempDir()
		if err != nil {
			return ""
		}
		defer remove()
		for name, content := range files {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		if err != nil {
			return ""
		}
		cmd.Dir = dir
	}
	output, _ := cmd.Output()
	return strings.TrimSpace(string(output))
}

// home returns the directory that a variable names, or else that below HOME.
func (m Machine) home(variable, name string) tree {
	return tree(cmp.Or(m.Getenv(variable), filepath.Join(m.Getenv("HOME"), name)))
}

// registry is a package manager's address.
type registry struct {
	// url has no login, ends in no slash, and needs no quoting in a shell, XML or Groovy.
	url, host string
	hasLogin  bool
}

func parseRegistry(address string) (r registry, ok bool) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return r, false
	}
	entry := u.Host
	if u.Port() == "" && (u.Hostname() == "localhost" || u.Hostname() == "127.0.0.1") {
		entry += map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	}
	rule, err := hostrule.Parse(entry)
	r = registry{url: u.Scheme + "://" + u.Host + strings.TrimRight(u.EscapedPath(), "/"), host: rule.String(),
		hasLogin: u.User != nil}
	return r, err == nil && !rule.Wildcard && regexp.MustCompile(`^[\w.:/@%~+\[\]-]+$`).MatchString(r.url)
}

// open lets the set-up read from those of the addresses that are registries, and returns their URLs.
func (p *plan) open(addresses ...string) (urls []string) {
	for _, address := range addresses {
		r, ok := parseRegistry(address)
		if !ok {
			continue
		}
		urls = appendNew(urls, r.url)
		if r.hasLogin {
			p.note("Your login for %s was left out. Give its entry in setup.http a `secret`.", r.host)
		}
		if !slices.Contains(p.Hosts, r.host) {
			p.Hosts = append(p.Hosts, r.host)
			p.openPrivateAddresses(r.host)
		}
	}
	return urls
}

// openFirst opens the first of the addresses that is a registry. Without one it says so, and returns "".
func (p *plan) openFirst(tool string, addresses ...string) string {
	for _, address := range addresses {
		if urls := p.open(address); len(urls) > 0 {
			return urls[0]
		}
	}
	p.note("No settings of %s on this machine name a registry. Add its hosts to setup.http: a denied set-up names them.", tool)
	return ""
}

// openPrivateAddresses lets a company's mirror be reached.
func (p *plan) openPrivateAddresses(entry string) {
	rule, _ := hostrule.Parse(entry)
	if _, isAddress := rule.Host.Addr(); isAddress || rule.Host == hostrule.Localhost {
		return
	}
	for _, address := range p.machine.Resolve(string(rule.Host)) {
		address = address.Unmap()
		if refused, ok := errors.AsType[*hostrule.AddressError](hostrule.Ranges{}.Check(address)); ok && refused.Private {
			p.Ranges = appendNew(p.Ranges, netip.PrefixFrom(address, address.BitLen()).String())
		}
	}
}

// tell sets a variable for the set-up, unless its value is not known.
func (p *plan) tell(name, value string) {
	if value != "" {
		p.SetupEnv[name] = value
	}
}

// plainHost returns the name of a registry that has no TLS, which some tools must be told to accept.
func plainHost(address string) string { return submatch(`^http://([^/:]+)`, address) }
