// Package agent runs the Claude Code CLI in a verified sandbox.
//
// [Host] equips a sandbox for the CLI: its binary and managed settings inside,
// and the gateway, the hooks, redaction and the audit outside. [Run] uses that
// to give the CLI one prompt and to say truly how it ended. Neither prints, and
// both stop cooperatively when their context ends.
package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/claude/conversation"
	"github.com/sandboxrun/sandboxrun/internal/claude/project"
	"github.com/sandboxrun/sandboxrun/internal/gateway"
	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules/hostrule"
	"github.com/sandboxrun/sandboxrun/internal/rules/httprule"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

// Places in the sandbox. The ports are fixed because the managed settings are
// written before it starts; they lie above those that the kernel hands out.
const (
	binaryPath  = "/.sandboxrun/claude"
	hookAddress = "127.0.0.1:61001"
	apiAddress  = "127.0.0.1:61002"
)

// Config describes one run. The functions in it are called concurrently.
type Config struct {
	// Config comes from run.Prepare. Its Equip is set here.
	run.Config

	// Binary is a CLI to use in place of the version that the policy names.
	Binary string
	// Rehearsed takes an untested CLI as it is, with no rehearsal.
	Rehearsed bool
	// Mode holds if the policy sets none. Run's default is bypassPermissions.
	// For Host, "" leaves the mode to the caller's arguments.
	Mode policy.Mode
	// AnyMode lets the CLI leave Mode before its first prompt.
	AnyMode bool
	// Models are those that the caller names, beside the policy's.
	Models []string
	// Resume is a conversation to go on with.
	Resume *conversation.Conversation
	// Shelf, if set, keeps the conversations in place of the run's directory.
	Shelf conversation.Shelf

	// Limiter is shared by the runs of a batch. Run makes one if there is none.
	Limiter *gateway.Limiter

	// Approver, if set, is asked in place of the policy's.
	Approver hooks.Approver
	// Attended says that the CLI has a person or an SDK program to ask.
	Attended bool

	// OnEvent gets each line of the audit that the agent causes, redacted.
	OnEvent func(record.Event)
	// OnMessage gets each line of the CLI's stream-json output, redacted.
	OnMessage func(message []byte)
	// OnText gets the agent's text in pieces as it arrives, redacted.
	OnText func(piece string)
}

// Host starts a sandbox that is ready for the CLI and calls drive, which starts
// the CLI with [Session.Start] and ends with [Session.Conclude]. drive's context
// also ends when the gateway or the hooks end the run.
//
// An error is a mistake in the user's input, and nothing was started. Any other
// ending is in the job's Result.
func Host(ctx context.Context, config Config, drive func(context.Context, *Session) error) (*run.Job, error) {
	s, err := newSession(config)
	if err != nil {
		return nil, err
	}
	if s.upstream, err = config.Provider(ctx); err != nil && ctx.Err() == nil { // Do records an interruption
		return nil, err
	}
	config.Options.Internal.Secrets = s.upstream.Secrets()
	config.Equip = s.equip
	config.KeepStart = s.policy.Hooks.Gate.Fresh
	j := run.Do(ctx, config.Config, func(ctx context.Context, j *run.Job) error {
		s.Job = j
		return j.WithServices(ctx, commandsInside(s.policy), func() error { return s.serve(ctx, drive) })
	})
	return j, j.Err
}

func newSession(config Config) (_ *Session, err error) {
	p := config.Options.Policy
	workdir := config.Options.Workdir
	config.Mode, _ = p.CapMode(cmp.Or(p.Agent.Mode, config.Mode)) // a floor lowers the default
	s := &Session{config: config, policy: p, Redactor: config.Redactor()}
	if path := p.Agent.OutputSchema; path != "" {
		if s.schema, err = claude.LoadSchema(path); err != nil {
			return nil, &policy.Error{
				File: p.File, Line: p.Line("agent.output_schema"),
				Message: "the output schema cannot be used: " + err.Error(),
				Fix:     "name a JSON Schema file, relative to the policy",
			}
		}
	}
	if err := cmp.Or(checkInstructions(p, workdir), checkPorts(p)); err != nil {
		return nil, err
	}
	if s.skills, err = project.Load(p, workdir, config.Options.Internal.Hide...); err != nil {
		return nil, err
	}
	s.imports, _ = project.Imports(p, workdir) // run.Prepare has told what is left out
	firstMode := config.Mode
	if config.AnyMode {
		firstMode = ""
	}
	var checkOutput func([]byte) error
	if s.schema != nil {
		checkOutput = s.schema.Check
	}
	s.Hooks, err = hooks.New(hooks.Config{
		Policy: p, Workdir: workdir, Mode: firstMode, Redactor: s.Redactor, Format: claude.HookFormat{}, CheckOutput: checkOutput,
		Approver: config.Approver, Attended: config.Attended,
		Sandbox: s.runInside, Audit: s.audit, End: s.end,
		BeforeGate: func(ctx context.Context) error { return s.Services.Start(ctx) },
	})
	return s, err
}

// commandsInside lists the gate and the hooks that run in the sandbox.
func commandsInside(p *policy.Policy) []run.Command {
	commands := []run.Command{{Key: "hooks.gate", Line: p.Hooks.Gate.Run}}
	for i, hook := range p.Hooks.Custom {
		if hook.Where != policy.OnHost {
			commands = append(commands, run.Command{Key: fmt.Sprintf("hooks.custom[%d]", i), Line: hook.Run})
		}
	}
	return commands
}

// checkPorts refuses to forward a port that the hooks or the gateway have inside.
func checkPorts(p *policy.Policy) error {
	allowed, _ := hostrule.ParseList(p.Network.Allow) // the sandbox refuses a bad entry
	for _, rule := range append(allowed, httprule.ParseList(p.Network.HTTP).Hosts()...) {
		inside := fmt.Sprint("127.0.0.1:", rule.Port)
		if rule.Host == hostrule.Localhost && (inside == hookAddress || inside == apiAddress) {
			return &policy.Error{
				Message: rule.String() + " cannot be forwarded: sandboxrun has that port inside",
				Fix:     "move the service to another port",
			}
		}
	}
	return nil
}

// equip adds the CLI and its settings to the sandbox's read-only root.
func (s *Session) equip(ctx context.Context, options *sandbox.Options) (err error) {
	if s.binary, err = trustedBinary(ctx, s.config); err != nil {
		return err
	}
	settings, err := claude.Settings(s.policy, []string{sandbox.Guest, "hook", hookAddress}, s.Hooks.Events())
	if err != nil {
		return err
	}
	files := []sandbox.File{
		{Path: binaryPath, Source: s.binary, Executable: true},
		{Path: claude.SettingsPath, Data: settings},
	}
	for _, script := range s.Hooks.Scripts() {
		data, err := os.ReadFile(script.Source)
		if err != nil {
			return err
		}
		files = append(files, sandbox.File{Path: script.Path, Data: data, Executable: true})
	}
	options.Files = slices.Concat(files, s.skills.Files, options.Files)
	return nil
}
