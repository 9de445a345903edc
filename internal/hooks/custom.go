package hooks

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
)

// custom is one of the policy's hooks.
type custom struct {
	policy.Hook
	// key names it in the policy, as in "hooks.custom[0]".
	key string
	// line is Run, with the files that it names at their places in the sandbox.
	line    string
	matcher *regexp.Regexp
}

func (c *custom) matches(in claude.HookInput) bool {
	if string(c.Event) != in.Event {
		return false
	}
	switch c.Event {
	case policy.Stop, policy.UserPromptSubmit:
		return true
	case policy.SubagentStop:
		return c.matcher.MatchString(in.AgentType)
	case policy.PreCompact:
		return c.matcher.MatchString(in.Trigger)
	default:
		// Monitor runs commands too, and the CLI counts it as Bash.
		return slices.ContainsFunc(claude.Names(in.Tool), c.matcher.MatchString) ||
			in.Tool == "Monitor" && c.matcher.MatchString("Bash")
	}
}

// runCustom runs the event's hooks in the policy's order, until one denies. Each
// sees the input or the result as the one before it left it.
func (h *Hooks) runCustom(ctx context.Context, e event) (r ruling) {
	for _, c := range h.custom {
		switch {
		case !c.matches(e.HookInput):
		case c.Async:
			h.startAsync(c, e)
		case r.decision != record.Deny:
			next := h.runOne(ctx, c, e)
			if next.input != nil {
				e = e.withInput(next.input)
			}
			if next.toolOutput != nil {
				e = e.with("tool_response", next.toolOutput)
			}
			r.add(next)
		}
	}
	return r
}

func (h *Hooks) runOne(ctx context.Context, c *custom, e event) ruling {
	start := time.Now()
	r, err := h.execute(ctx, c, e)
	if err != nil {
		r = deny(byHook, fmt.Sprintf("The %s hook %s failed, and a hook that fails blocks: %v", c.Event, c.key, err))
		if c.Async {
			r.reason = fmt.Sprintf("The async %s hook %s failed: %v", c.Event, c.key, err)
		}
		r.broken = true
	}
	if r.decision == record.Deny {
		r.rule, r.reason = c.key, cmp.Or(r.reason, fmt.Sprintf("The %s hook %s blocked this.", c.Event, c.key))
	}
	h.Audit(record.Event{
		Kind: record.KindHook, Rule: c.key, Text: string(c.Event), Input: c.Run, Tool: e.Tool, ToolUseID: e.ToolUseID,
		Decision: r.decision, Reason: r.reason, Failed: r.broken, DurationMS: time.Since(start).Milliseconds(),
	})
	return r
}

func (h *Hooks) execute(ctx context.Context, c *custom, e event) (ruling, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Wait())
	defer cancel()
	stdout := text.NewHead(maxEvent + 1)
	var stderr text.Tail
	command := Command{Stdin: bytes.NewReader(e.raw), Stdout: stdout, Stderr: &stderr}
	run := h.host.run
	if c.Where != policy.OnHost {
		run, command.Env = h.inSandbox, []string{"CLAUDE_PROJECT_DIR=" + pathrule.Workdir}
	}
	code, err := run(ctx, c.line, command)
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return ruling{}, fmt.Errorf("no answer within %s", c.Wait())
	case err != nil:
		return ruling{}, cmp.Or(context.Cause(ctx), err)
	case len(stdout.Bytes()) > maxEvent:
		return ruling{}, fmt.Errorf("it printed more than %d MiB", maxEvent>>20)
	}

	r, err := parseAnswer(stdout.Bytes(), c.Event)
	switch {
	case code == 0:
		return r, err
	case r.decision == record.Deny:
		return r, nil
	case code == 2:
		return deny(byHook, stderr.Text(h.Redactor.Text)), nil
	}
	return ruling{}, errors.New(strings.TrimSpace(fmt.Sprintf("exit code %d. %s", code, stderr.Text(h.Redactor.Text))))
}

// looksLikeJSON finds an object at the start of a line, or a decision anywhere.
var looksLikeJSON = regexp.MustCompile(`(?m)^\s*\{|"(decision|permissionDecision|hookSpecificOutput)"`)

// parseAnswer takes plain text as the CLI does. But the CLI also takes broken
// JSON as plain text, and so loses a denial that was cut short.
func parseAnswer(stdout []byte, event policy.Event) (ruling, error) {
	stdout = bytes.TrimSpace(bytes.TrimPrefix(stdout, []byte("\uFEFF")))
	if !looksLikeJSON.Match(stdout) || event == policy.UserPromptSubmit && stdout[0] != '{' {
		if event == policy.UserPromptSubmit {
			return ruling{context: nonEmpty(string(stdout))}, nil
		}
		return ruling{}, nil
	}
	var out struct {
		claude.HookOutput
		Misplaced string `json:"permissionDecision"`
	}
	if err := json.Unmarshal(stdout, &out); err != nil {
		return ruling{}, fmt.Errorf("it printed broken JSON: %w", err)
	}
	if out.Misplaced != "" {
		return ruling{}, errors.New("permissionDecision belongs inside hookSpecificOutput")
	}
	r, ok := rulingOf(out.HookOutput)
	if !ok {
		return ruling{}, errors.New("its JSON holds an unknown decision, or an updatedInput that is no object")
	}
	return r, nil
}
