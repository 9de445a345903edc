package sandbox

import (
	"context"
	"crypto/tls"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/egress"
	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/policy"
)

const (
	authoritiesFile = "/.sandboxrun/ca.pem"
	// flushTimeout bounds the wait for what ended processes had already sent.
	flushTimeout = 2 * time.Second
)

var proxyVariables = []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"}

// network is a sandbox's way out. It denies everything until the probes have
// passed, and is then opened for one phase at a time.
type network struct {
	config egress.Config
	// allow is the policy's hosts, and duringSetup those with the set-up's own.
	allow, duringSetup hosts
	// files and env replace what the policy passes in of the host's own settings.
	files []File
	env   []string
	// secrets holds the values of the http entries' secrets, and shared the files
	// that make clients trust the run's authority, by name.
	secrets map[string]string
	shared  map[string][]byte
	log     hostLog

	mu      sync.Mutex
	current *egress.Network
}

// hosts is what one phase can reach: all of it, and the part whose requests are read.
type hosts struct {
	all  hostrule.List
	http httprule.List
}

func parseHosts(allow []string, http ...[]policy.HTTPHost) (h hosts, err error) {
	h.http = httprule.ParseList(http...)
	h.all, err = hostrule.ParseList(allow)
	h.all = append(h.all, h.http.Hosts()...)
	return h, err
}

// planNetwork reads the policy, and the host's proxy and CA settings if any host is allowed.
func (v *Verified) planNetwork() (err error) {
	p := v.options.Policy
	n := &v.network
	n.config.Listen = v.Listen
	n.log.audit = v.options.Internal.Audit
	var errs [3]error
	n.allow, errs[0] = parseHosts(p.Network.Allow, p.Network.HTTP)
	n.duringSetup, errs[1] = parseHosts(slices.Concat(p.Network.Allow, p.Setup.Allow), p.Network.HTTP, p.Setup.HTTP)
	n.config.Ranges, errs[2] = hostrule.ParseRanges(p.Network.PrivateRanges)
	if err = errors.Join(errs[:]...); err == nil && len(n.duringSetup.all) > 0 {
		err = n.readHostSettings(p)
	}
	if err != nil {
		return &policy.Error{Message: err.Error()}
	}
	for name, value := range n.secrets {
		if slices.Contains(v.options.Internal.Secrets, value) {
			return &policy.Error{
				Message: "the secret " + name + " holds the model's credential, which only the gateway may send",
				Fix:     "give it another token",
			}
		}
	}
	n.planProxy(p)
	v.options.Files = slices.Concat(v.options.Files, n.files)
	return n.open(hosts{}, false)
}

func (n *network) readHostSettings(p *policy.Policy) (err error) {
	if n.config.Upstream, err = hostnet.ProxyFromEnv(os.Getenv); err != nil {
		return err
	}
	authorities, err := hostnet.Authorities(os.Getenv)
	if err != nil {
		return err
	}
	n.config.UpstreamTLS = sync.OnceValue(func() *tls.Config { return hostnet.TLSConfig(authorities) })
	if len(n.duringSetup.http) > 0 {
		return n.planHTTP(p, authorities)
	}
	if authorities != nil {
		// TLS ends inside, so that is where a company's authority has to be trusted.
		n.files = []File{{Path: authoritiesFile, Data: authorities}}
		n.trust(authoritiesFile)
	}
	return nil
}

func (n *network) trust(file string) {
	for _, name := range egress.AuthorityVariables {
		n.env = append(n.env, name+"="+file)
	}
}

// planProxy offers a proxy inside to those who need one. A proxy variable copied
// from the host would name a proxy that is out of reach, and might hold its password.
func (n *network) planProxy(p *policy.Policy) {
	isProxyVariable := func(name string) bool { return slices.Contains(proxyVariables, strings.ToUpper(name)) }
	isAddress := func(rule hostrule.Rule) bool { _, is := rule.Host.Addr(); return is }
	n.config.ServeProxy = slices.ContainsFunc(slices.Concat(p.Env.Pass, p.Setup.Env.Pass), isProxyVariable) ||
		slices.ContainsFunc(n.duringSetup.all, isAddress)
	if n.config.ServeProxy {
		set := func(name, value string) { n.env = append(n.env, name+"="+value, strings.ToLower(name)+"="+value) }
		set("NO_PROXY", "localhost,127.0.0.1,::1")
		for _, name := range proxyVariables {
			set(name, "http://"+egress.ProxyAddr)
		}
	}
}

// open ends the current phase, with its connections, and starts one that allows
// these hosts. The zero value opens no socket at all.
func (n *network) open(allowed hosts, setup bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endPhase()
	config := n.config
	config.Allow = allowed.all
	config.HTTP = allowed.http
	config.Key = "network.http"
	if setup {
		config.Key = "setup.http"
	}
	config.ServeProxy = config.ServeProxy && allowed.all != nil
	config.Report = func(event egress.Event) { n.log.connection(event, setup) }
	next, err := egress.Open(config)
	if err == nil {
		n.current = next
	}
	return err
}

func (n *network) endPhase() {
	if n.current != nil {
		n.current.Close()
		n.log.unused(n.current.Unused())
	}
}

func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endPhase()
}

func (n *network) phase() *egress.Network {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.current
}

func (n *network) answer(query []byte) []byte { return n.phase().Answer(query) }

// openNetwork opens the policy's allowlist.
func (v *Verified) openNetwork() error {
	if err := v.network.open(v.network.allow, false); err != nil {
		return public(wall.Refuse(v.Report().Sandbox, "network.allowlist", "the allowed ports can be opened in the sandbox", err))
	}
	return nil
}

// flushNetwork lets the last bytes of a process that has ended reach their
// host, as they would with a real network.
func (v *Verified) flushNetwork() {
	if len(v.network.duringSetup.all) == 0 || v.Context().Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(v.Context(), flushTimeout)
	defer cancel()
	if v.KillAll(ctx) == nil {
		v.network.phase().Flush(ctx)
	}
}
