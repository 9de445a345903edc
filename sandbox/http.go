package sandbox

import (
	"bytes"
	"encoding/pem"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"

	"github.com/sandboxrun/sandboxrun/internal/egress"
	"github.com/sandboxrun/sandboxrun/internal/egress/hostnet"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

const javaOptions = "JAVA_TOOL_OPTIONS"

// planHTTP reads the secrets, makes the run's authority, and has the sandbox trust it beside the host's authorities.
func (n *network) planHTTP(p *policy.Policy, authorities []byte) (err error) {
	n.secrets = map[string]string{}
	for _, name := range p.Secrets() {
		if n.secrets[name], err = egress.ReadSecret(name, os.Getenv); err != nil {
			return err
		}
		n.env = append(n.env, name+"="+httprule.Placeholder(name))
	}
	n.config.Secrets = egress.NewSecrets(n.secrets)
	if n.config.Authority, err = egress.NewAuthority(n.duringSetup.http.Hosts()); err != nil {
		return err
	}
	if authorities == nil {
		authorities = hostnet.SystemAuthorities()
	}
	bundle := slices.Concat(n.config.Authority.PEM(), authorities)
	forJava, err := javaTrustStore(bundle)
	const bundleFile = workspace.SharedDir + "/ca.pem"
	n.shared = map[string][]byte{"ca.pem": bundle, "ca.jks": forJava, "wgetrc": []byte("ca_certificate = " + bundleFile + "\n")}
	n.trust(bundleFile)
	n.env = append(n.env, "SYSTEM_WGETRC="+workspace.SharedDir+"/wgetrc")
	return err
}

// javaTrustStore has no password: Java checks none unless it is given one.
func javaTrustStore(bundle []byte) ([]byte, error) {
	store := keystore.New()
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		entry := keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: block.Bytes}}
		if err := store.SetTrustedCertificateEntry(strconv.Itoa(len(rest)), entry); err != nil {
			return nil, err
		}
	}
	var file bytes.Buffer
	err := store.Store(&file, nil)
	return file.Bytes(), err
}

// withJavaTrust puts our trust store before the options that env has for Java, if there is one.
func (n *network) withJavaTrust(env []string) []string {
	if n.shared == nil {
		return env
	}
	others, _ := lastValue(env, javaOptions)
	return append(env, strings.TrimSpace(javaOptions+"=-Djavax.net.ssl.trustStore="+workspace.SharedDir+"/ca.jks "+others))
}

// shareTrust mounts the files that make the sandbox trust the run's authority.
func (v *Verified) shareTrust() error {
	if v.network.shared == nil {
		return nil
	}
	return v.workspace.Share("the authorities that the sandbox trusts", v.network.shared)
}

// setupEnv returns the variables that only the set-up command has.
func (v *Verified) setupEnv() (env []string) {
	asked := v.options.Policy.Setup.Env
	for _, name := range asked.Pass {
		// As in env.pass, the host's own proxy and authorities give way to ours.
		_, isOurs := lastValue(v.network.env, name)
		if value, set := os.LookupEnv(name); set && !isOurs {
			env = append(env, name+"="+value)
		}
	}
	for name, value := range asked.Set {
		env = append(env, name+"="+value)
	}
	if _, set := lastValue(env, javaOptions); set {
		env = v.network.withJavaTrust(env)
	}
	if path, set := lastValue(env, "PATH"); set {
		packagesPath, _ := lastValue(v.root.packagesEnv, "PATH")
		env = append(env, "PATH="+withPackages(path, packagesPath))
	}
	return env
}

func lastValue(env []string, name string) (value string, set bool) {
	for _, variable := range slices.Backward(env) {
		if value, found := strings.CutPrefix(variable, name+"="); found {
			return value, true
		}
	}
	return "", false
}

// openedHosts lists the policy's hosts for the report.
func openedHosts(p *policy.Policy) (list []verify.Host) {
	add := func(allow []string, http []policy.HTTPHost, inForce httprule.List, setup bool) {
		for _, entry := range allow {
			if hosts, err := hostrule.Parse(entry); err == nil && !inForce.Reads(hosts) {
				list = append(list, verify.Host{Host: hosts.String(), SetupOnly: setup})
			}
		}
		for i, rule := range httprule.ParseList(http) {
			list = append(list, verify.Host{
				Host: rule.Host.String(), Methods: rule.Methods, Paths: http[i].Paths, Secret: rule.Secret, SetupOnly: setup,
			})
		}
	}
	add(p.Network.Allow, p.Network.HTTP, httprule.ParseList(p.Network.HTTP), false)
	if p.Setup.Run != "" {
		add(p.Setup.Allow, p.Setup.HTTP, httprule.ParseList(p.Network.HTTP, p.Setup.HTTP), true)
	}
	return list
}
