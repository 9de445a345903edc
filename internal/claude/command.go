// Package claude holds what we know of the Claude Code CLI: its arguments,
// variables and settings, and the JSON of its messages and hooks, which it
// translates to and from the types of package hooks. It starts nothing.
package claude

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"golang.org/x/text/unicode/norm"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/policy"
)

// Tested lists the versions against which our end-to-end tests run.
var Tested = []string{"2.1.296", "2.1.328"}

// Conversations returns the directory in HOME where the CLI keeps those that it starts in cwd.
func Conversations(cwd string) string {
	var name []byte
	for _, unit := range utf16.Encode([]rune(norm.NFC.String(cwd))) {
		if unit > unicode.MaxASCII || !unicode.IsLetter(rune(unit)) && !unicode.IsDigit(rune(unit)) {
			unit = '-'
		}
		name = append(name, byte(unit))
	}
	return ".claude/projects/" + string(name)
}

// Args returns the arguments of every start. With no mode, the choice is left
// to a later argument. Each value follows an "=", so that none can pass for a
// flag and no list swallows the next argument.
func Args(p *policy.Policy, mode policy.Mode) []string {
	args := []string{"--setting-sources=", "--strict-mcp-config"}
	add := func(flag, value string, wanted bool) {
		if wanted {
			args = append(args, flag+"="+value)
		}
	}
	a := p.Agent
	var tools []string
	for _, tool := range a.Tools {
		tools = append(tools, rules.CanonicalTool(tool))
	}
	add("--permission-mode", string(mode), mode != "")
	add("--model", a.Model, a.Model != "")
	add("--tools", strings.Join(tools, ","), a.Tools != nil)
	add("--max-turns", strconv.Itoa(a.MaxTurns), a.MaxTurns > 0)
	add("--max-budget-usd", strconv.FormatFloat(a.MaxBudgetUSD, 'f', -1, 64), a.MaxBudgetUSD > 0)
	add("--mcp-config", mcpConfig(p), len(a.MCPServers) > 0)
	return args
}

// Extras is what a start may ask for beside the policy.
type Extras struct {
	// Instructions is a file in the sandbox to add to the system prompt.
	Instructions string
	Schema       *Schema
	// Resume is the id of a conversation that lies in Conversations.
	Resume string
	// Pieces asks for the agent's text as it arrives.
	Pieces bool
}

// Args returns their arguments.
func (e Extras) Args() (args []string) {
	if e.Instructions != "" {
		args = append(args, "--append-system-prompt-file="+e.Instructions)
	}
	if e.Schema != nil {
		args = append(args, e.Schema.arg)
	}
	if e.Resume != "" {
		args = append(args, "--resume="+e.Resume)
	}
	if e.Pieces {
		args = append(args, "--include-partial-messages")
	}
	return args
}

// PrintArgs makes the CLI read and write one JSON message a line.
var PrintArgs = []string{"--print", "--input-format=stream-json", "--output-format=stream-json", "--verbose"}

// NoWakeUp withholds the tool that tells the model to end its turn and wait to
// be woken. Nothing wakes a run that nobody watches.
const NoWakeUp = "--disallowedTools=ScheduleWakeup"

// Env returns the variables of every start, but for those of the gateway.
func Env(p *policy.Policy) []string {
	env := []string{
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
		// Memory files in HOME are loaded even with no setting source.
		"CLAUDE_CODE_DISABLE_AUTO_MEMORY=1",
	}
	// The CLI overrides a Stop hook, and gives up on structured output, after a
	// number of refusals. The gate's retries come on top of those.
	retries := p.Hooks.Gate.MaxRetries()
	return append(env, unlessSet(p,
		"CLAUDE_CODE_STOP_HOOK_BLOCK_CAP="+strconv.Itoa(8+retries),
		"MAX_STRUCTURED_OUTPUT_RETRIES="+strconv.Itoa(5+retries),
	)...)
}

// UnattendedEnv returns further variables for a run that nobody watches. held
// says that the gateway waits out rate limits before it answers.
func UnattendedEnv(p *policy.Policy, held bool) []string {
	defaults := []string{
		// The CLI's own ten retries take three minutes to report an API that is down.
		"CLAUDE_CODE_MAX_RETRIES=5",
	}
	if held {
		defaults = append(defaults, "API_TIMEOUT_MS=3600000")
	}
	return append(ForegroundEnv(p), unlessSet(p, defaults...)...)
}

// ForegroundEnv makes a result the end of the work, which it is not with work
// in the background or on a timer.
func ForegroundEnv(p *policy.Policy) []string {
	return unlessSet(p, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1", "CLAUDE_CODE_DISABLE_CRON=1")
}

func unlessSet(p *policy.Policy, defaults ...string) []string {
	return slices.DeleteFunc(defaults, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, set := p.Env.Set[name]
		return set || slices.Contains(p.Env.Pass, name)
	})
}

// Prompt returns the line of input that gives the model text as it is.
// Without client_composed, a leading "/" is run as a command and "@path"
// attaches a file that no hook is asked about.
func Prompt(text string) []byte {
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	return append(encode(struct {
		Type     string  `json:"type"`
		Verbatim bool    `json:"client_composed"`
		Message  message `json:"message"`
	}{"user", true, message{"user", text}}), '\n')
}

// encode is for this package's own types, which hold nothing that fails to encode.
func encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
