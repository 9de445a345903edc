// Package caller stands between the CLI and someone who gives it arguments of their own:
// a person at a terminal, or a program through an Agent SDK. Their arguments,
// variables and control messages each pass an allowlist, so that none loads a
// setting source or lifts a rule of the policy.
package caller

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// arity is how many values a flag of the CLI takes.
type arity int

const (
	none arity = iota
	one
	// optional takes the next argument unless that looks like a flag.
	optional
	// many takes arguments up to the next flag.
	many
)

// flags is the allowlist. [Request.take] acts on some, and the rest are passed on.
var flags = map[string]arity{
	"--add-dir": many, "--agent": one, "--agents": one, "--allow-dangerously-skip-permissions": none,
	"--allowedTools": many, "--append-system-prompt": one, "--autocompact": one, "--await-initialize": none,
	"--ax-screen-reader": none, "--betas": many, "--continue": none, "--dangerously-skip-permissions": none,
	"--debug": optional, "--debug-file": one, "--disable-slash-commands": none, "--disallowedTools": many,
	"--effort": one, "--exclude-dynamic-system-prompt-sections": none, "--fallback-model": one, "--fork-session": none,
	"--forward-subagent-text": none, "--help": none, "--include-hook-events": none, "--include-partial-messages": none,
	"--input-format": one, "--json-schema": one, "--max-budget-usd": one, "--max-thinking-tokens": one,
	"--max-turns": one, "--mcp-config": many, "--model": one, "--name": one, "--no-chrome": none,
	"--no-session-persistence": none, "--output-format": one, "--permission-mode": one, "--permission-prompt-tool": one,
	"--permission-prompts": one, "--print": none, "--replay-user-messages": none, "--resume": optional,
	"--resume-drops-turn": one, "--resume-session-at": one, "--session-id": one, "--setting-sources": one,
	"--settings": one, "--strict-mcp-config": none, "--system-prompt": one, "--system-prompt-file": one,
	"--task-budget": one, "--thinking": one, "--thinking-display": one, "--tools": many, "--verbose": none,
	"--version": none,
}

var aliases = map[string]string{
	"-c": "--continue", "-d": "--debug", "-h": "--help", "-n": "--name", "-p": "--print", "-r": "--resume",
	"-v": "--version", "--allowed-tools": "--allowedTools", "--disallowed-tools": "--disallowedTools",
}

const (
	usePolicy = "put rules, hooks and variables in the policy, and name CLAUDE.md in its agent.instructions"
	noPlugins = "a plugin brings hooks and settings of its own: " + usePolicy
)

// refusals explain the flags that people are likely to try.
var refusals = map[string]string{
	"--bare":                      "it switches hooks off",
	"--safe-mode":                 "it switches hooks off",
	"--managed-settings":          "the managed settings are sandboxrun's: " + usePolicy,
	"--plugin-dir":                noPlugins,
	"--plugin-dir-no-mcp":         noPlugins,
	"--plugin-url":                noPlugins,
	"--project-config-root":       "it loads settings: " + usePolicy,
	"--append-system-prompt-file": "name the file in the policy's agent.instructions",
	"--session-mirror":            "a session store needs the CLI's files on the host: use resume, which sandboxrun keeps",
	"--worktree":                  "give sandboxrun --copy to work apart from the workdir",
}

// subcommands of the CLI manage an installation, and a sandbox has none that lasts.
var subcommands = strings.Fields("agents attach auth auto-mode config doctor gateway import install login logout logs " +
	"mcp plugin plugins purge remote-control respawn rm setup-token stop kill ultrareview update upgrade")

// Flags returns the CLI's flags that a caller may give.
func Flags() []string { return slices.Sorted(maps.Keys(flags)) }

// option is one flag with one value. A flag with many makes several.
type option struct {
	name, value string
	hasValue    bool
}

// String joins the two, so that the CLI cannot split the arguments in another way than we did.
func (o option) String() string {
	if !o.hasValue {
		return o.name
	}
	return o.name + "=" + o.value
}

// split reads arguments as the CLI's own parser does.
func split(args []string) (options []option, operands []string, err error) {
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if arg == "--" {
			return options, append(operands, args...), nil
		} else if !isFlag(arg) {
			operands = append(operands, arg)
			continue
		}
		var o option
		o.name, o.value, o.hasValue = strings.Cut(arg, "=")
		if long, ok := aliases[o.name]; ok {
			o.name = long
		}
		takes, allowed := flags[o.name]
		switch {
		case !allowed:
			return nil, nil, refuseFlag(o.name)
		case takes == none && o.hasValue:
			return nil, nil, fmt.Errorf("%s takes no value", o.name)
		case takes == none || o.hasValue || takes == optional && (len(args) == 0 || isFlag(args[0])):
			options = append(options, o)
			continue
		case len(args) == 0:
			return nil, nil, fmt.Errorf("%s needs a value", o.name)
		}
		for more := true; more; more = takes == many && len(args) > 0 && !isFlag(args[0]) {
			options = append(options, option{o.name, args[0], true})
			args = args[1:]
		}
	}
	return options, operands, nil
}

// onlyOnce are the flags that limit a run, and of which the CLI keeps the last.
var onlyOnce = []string{"--json-schema", "--max-budget-usd", "--max-turns", "--permission-mode", "--settings"}

func checkRepeats(options []option) error {
	values := map[string]string{}
	for _, o := range options {
		if earlier, given := values[o.name]; given && earlier != o.value && slices.Contains(onlyOnce, o.name) {
			return fmt.Errorf("%s is given twice, and the first would be dropped: give it once", o.name)
		}
		values[o.name] = o.value
	}
	return nil
}

func isFlag(arg string) bool { return len(arg) > 1 && arg[0] == '-' }

func refuseFlag(name string) error {
	if reason, ok := refusals[name]; ok {
		return fmt.Errorf("%s is refused: %s", name, reason)
	}
	return fmt.Errorf("%.100s is not among the CLI's flags that pass into the sandbox: see 'sandboxrun claude -- --help'. "+
		"sandboxrun's own flags go before the --", name)
}

func promptOf(operands []string) (string, error) {
	switch {
	case len(operands) == 0:
		return "", nil
	case slices.Contains(subcommands, operands[0]):
		return "", fmt.Errorf("the CLI's command %q is refused, since no installation lasts in a sandbox: "+
			"name MCP servers in the policy, and give the key in the host's variables", operands[0])
	case len(operands) > 1:
		return "", errors.New("give the prompt as one argument, in quotes")
	}
	return operands[0], nil
}

// variables is the allowlist of the caller's environment: what an SDK says of
// itself, and limits of time and size.
var variables = []string{
	"CLAUDE_AGENT_SDK_CLIENT_APP", "CLAUDE_AGENT_SDK_VERSION", "CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING",
	"CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_QUESTION_PREVIEW_FORMAT", "CLAUDE_CODE_SDK_READS_SESSION_STATE",
	"API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_OUTPUT_LENGTH", "BASH_MAX_TIMEOUT_MS",
	"CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_MAX_RETRIES", "MAX_MCP_OUTPUT_TOKENS", "MAX_THINKING_TOKENS",
	"MCP_TIMEOUT", "MCP_TOOL_TIMEOUT",
}
