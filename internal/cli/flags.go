package cli

import (
	"context"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandboxrun/sandboxrun/internal/claude/conversation"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/run/agent"
	"github.com/sandboxrun/sandboxrun/internal/run/lint"
)

// sandboxFlags are shared by the commands that start a sandbox.
type sandboxFlags struct {
	set *pflag.FlagSet
	// given has the flags that run.Prepare reads.
	given        run.Flags
	workdir, out string
}

const floorUsage = "add a policy `FILE` that the run can only tighten"

func addSandboxFlags(cmd *cobra.Command) *sandboxFlags {
	f := newSandboxFlags(cmd)
	f.addShared()
	return f
}

func newSandboxFlags(cmd *cobra.Command) *sandboxFlags {
	cmd.Flags().SortFlags = false
	return &sandboxFlags{set: cmd.Flags(), given: run.Flags{}}
}

func (f *sandboxFlags) addShared() {
	f.add("policy", "string", "the policy `FILE`; none is ever looked for")
	f.add("floor", "stringArray", floorUsage)
	f.set.StringVarP(&f.workdir, "workdir", "C", ".", "the one `DIR` that the sandbox sees, as /workspace")
	f.add("cwd", "string", "start in this `DIR` of the workdir, named from its top")
	f.add("copy", "bool", "work on a copy and leave the workdir untouched").NoOptDefVal = "true"
	f.add("no-cache", "bool", "run the set-up even if it has a snapshot, and replace that").NoOptDefVal = "true"
	f.set.StringVar(&f.out, "out", "", "the run's `DIR` (default: a new one in the state directory)")
	f.add("sign-key", "string", "sign the records with the PEM private key in `FILE`")
	f.addEngine("the engine's `NAME`: docker (the default if a daemon answers), oci or kubernetes")
	f.add("image", "string", "the image's `REF`, or rootfs:, dockerfile: or devcontainer: and a path")
	f.add("package", "stringArray", "add a package of conda-forge, as `NAME[=VERSION]`")
	f.add("deny", "stringArray", "add a deny `RULE`, such as 'Edit(tests/**)'")
	f.add("allow-host", "stringArray", "let the sandbox reach `HOST[:PORT]`")
	f.add("env", "stringArray", "pass or set a variable, as `NAME[=VALUE]`")
	f.add("memory", "string", "the memory limit, a `SIZE` (default 4GiB)")
	f.add("cpus", "float64", "the limit of `N` CPUs (default 2)")
	f.add("pids", "int64", "the limit of `N` processes and threads (default 1024)")
	f.add("timeout", "string", "the time limit, a `DURATION` (default 30m)")
	f.add("mode", "string", "the agent's permission `MODE`")
	f.add("model", "string", "the model's `NAME`")
	f.add("max-turns", "int", "stop the agent after `N` turns")
	f.add("max-budget-usd", "float64", "stop the agent when it has spent `USD`")
	f.add("gate", "string", "the `COMMAND` that must pass for the run to succeed")
	f.add("agent-binary", "string", "use the CLI at `PATH` instead of the pinned one")
}

func (f *sandboxFlags) addEngine(usage string) {
	f.add("engine", "string", usage)
	f.add("runtime", "string", "runc, crun or runsc, by `NAME|PATH`")
	f.add("kube-context", "string", "the `NAME` of the kubeconfig's context")
	f.add("namespace", "string", "the `NAME` of the pods' namespace (default: the context's)")
	f.add("pod-template", "string", "a `FILE` with the pods' placement, labels, pull secrets and runtime class")
	f.add("registry", "string", "the private `REPO` for the pods' images (default: $SANDBOXRUN_REGISTRY)")
}

func (f *sandboxFlags) add(name, kind, usage string) *pflag.Flag {
	return f.set.VarPF(givenFlag{f.given, name, kind}, name, "", usage)
}

// givenFlag keeps every value of a flag, where pflag would keep only the last.
type givenFlag struct {
	given      run.Flags
	name, kind string
}

func (g givenFlag) Type() string   { return g.kind }
func (g givenFlag) String() string { return g.given.Last(g.name) }

func (g givenFlag) Set(value string) error {
	g.given[g.name] = append(g.given[g.name], value)
	return nil
}

// agentFlags mean nothing to a command without an agent.
var agentFlags = []string{"mode", "model", "max-turns", "max-budget-usd", "gate", "agent-binary"}

// hideAgentFlags keeps the help of such a command short. The flags are still
// taken, so that one list of flags serves every command.
func (f *sandboxFlags) hideAgentFlags() {
	for _, name := range agentFlags {
		_ = f.set.MarkHidden(name)
	}
}

func (f *sandboxFlags) request(use lint.Use) run.Request {
	return run.Request{Flags: f.given, Workdir: f.workdir, Out: f.out, Use: use, Progress: say}
}

// prepareAgent returns the run of the CLI that the flags describe. resumed may be nil.
func (f *sandboxFlags) prepareAgent(ctx context.Context, use lint.Use, resumed *conversation.Conversation) (agent.Config, error) {
	request := f.request(use)
	if resumed != nil {
		request.Resumes = &run.Earlier{Dir: resumed.RunDir}
	}
	config, err := run.Prepare(ctx, request)
	return agent.Config{Config: config, Binary: f.given.Last("agent-binary"), Resume: resumed}, err
}
