package lint

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/claude/provider"
	"github.com/sandboxrun/sandboxrun/internal/text/yamlfile"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/policy"
)

// provider finds variables that are meant to choose the model's endpoint, which only the host's can.
func (c *checker) provider() {
	for _, name := range slices.Sorted(maps.Keys(c.Env.Set)) {
		key := yamlfile.Join("env.set", name)
		if provider.IsSwitch(name, c.Env.Set[name]) {
			c.report(Error, key, name+" is not supported in env.set: the host's variables choose the model's provider",
				"remove it, and set it on the host")
		} else if name == "ANTHROPIC_BASE_URL" {
			c.warn(key, "set it on the host", "%s in env.set does not choose the agent's endpoint", name)
		}
	}
}

// cloudSecrets finds the credentials of the provider in use on their way in.
func (c *checker) cloudSecrets() {
	c.keepOut("env", c.Env)
	c.keepOut("setup.env", c.Setup.Env)
	for _, name := range provider.SecretVariables(os.Getenv) {
		if slices.Contains(c.Secrets(), name) {
			c.report(Error, "", name+" is the model's credential, which only the gateway may send",
				"name another variable as the secret under http")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Agent.MCPServers)) {
		c.keepOutValues(yamlfile.Join("agent.mcp_servers", name)+".env", c.Agent.MCPServers[name].Env)
	}
}

func (c *checker) keepOut(key string, env policy.Env) {
	for _, name := range provider.SecretVariables(os.Getenv) {
		if i := slices.Index(env.Pass, name); i >= 0 {
			c.reportCloudSecret(yamlfile.Index(key+".pass", i), name)
		}
	}
	c.keepOutValues(key+".set", env.Set)
}

// keepOutValues goes by the value: another one under the same name, as for a local stand-in of S3, does no harm.
func (c *checker) keepOutValues(key string, values map[string]string) {
	for _, name := range provider.SecretVariables(os.Getenv) {
		if value := values[name]; value != "" && value == os.Getenv(name) {
			c.reportCloudSecret(yamlfile.Join(key, name), name)
		}
	}
}

func (c *checker) reportCloudSecret(key, name string) {
	c.report(Error, key, name+" must not enter the sandbox: it is a credential of the model's provider",
		"remove it; the gateway on the host adds it to requests")
}

// credentialFiles finds those that the agent could read. It could also rewrite
// one to name a command or another file, which the next login would act on.
func (c *checker) credentialFiles(dir string) {
	top, _ := filepath.EvalSymlinks(dir)
	for _, name := range provider.FileVariables(os.Getenv) {
		path, err := filepath.Abs(os.Getenv(name))
		if os.Getenv(name) == "" || err != nil {
			continue
		}
		folder, _ := filepath.EvalSymlinks(filepath.Dir(path))
		target, _ := filepath.EvalSymlinks(path)
		_, named := guard.Within(dir, path)
		_, lies := guard.Within(top, folder)
		_, leads := guard.Within(top, target)
		if named || lies || leads {
			c.report(Error, "", name+" names a file in the workdir, where the agent would find it: "+path,
				"move the file out of the workdir, and set "+name+" to its new path")
		}
	}
}
