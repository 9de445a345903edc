package claude

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/hooks"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
)

// A worktree would lie under .claude/. That is a protected path, and no part of the run's changes.
const noWorktree = "Work in a git worktree would be lost here. Go on without one: this sandbox is isolated already."

var isolatedStep = regexp.MustCompile(`\bisolation\W?\s*:\s*\Wworktree\b`)

// The CLI sends the file behind an "@path" in a skill's arguments to the model, and asks no hook.
const noMention = "Call this skill again with no @ before a word in its arguments. Use Read to see a file."

var mention = regexp.MustCompile(`\B@\S`)

// ReadCall reads a tool's input, which is valid JSON or empty.
func ReadCall(tool string, input json.RawMessage) hooks.Call {
	// A struct would also take "Command" for "command", which the CLI does not.
	var members map[string]json.RawMessage
	var err error
	if len(input) > 0 {
		err = json.Unmarshal(input, &members)
	}
	text := func(name string) (value string) {
		if raw, ok := members[name]; ok && err == nil {
			err = json.Unmarshal(raw, &value)
		}
		return value
	}

	call := hooks.Call{Call: rules.Call{Tool: tool}, Subject: subject(input), Input: input}
	makesWorktree := tool == "EnterWorktree"
	switch tool {
	case "Bash", "Monitor":
		call.Command = text("command")
	case "Read", "Edit", "Write", "MultiEdit":
		call.Path = text("file_path")
	case "NotebookEdit":
		call.Path = text("notebook_path")
	case "Grep", "Glob":
		call.Path = text("path")
	case "WebFetch":
		if address, err := url.Parse(text("url")); err == nil {
			call.Name = address.Hostname()
		}
	case "Agent", "Task":
		call.Name = cmp.Or(text("subagent_type"), "general-purpose")
		makesWorktree = jsonedit.String(members["isolation"]) == "worktree"
	case "Workflow":
		makesWorktree = isolatedStep.MatchString(jsonedit.String(members["script"]))
	case "Skill":
		call.Name = text("skill")
		if mention.MatchString(text("args")) {
			call.Refusal = noMention
		}
	}
	if call.Access() == rules.Write {
		call.Content = content(input)
	}
	if makesWorktree {
		call.Refusal = noWorktree
	} else if err != nil {
		call.Refusal = fmt.Sprintf("The input of this %s call is malformed (%v). Call it again as its schema describes.", tool, err)
	}
	return call
}

// withInput returns the same call with another input.
func withInput(call hooks.Call, input json.RawMessage) hooks.Call {
	changed := ReadCall(call.Tool, input)
	changed.ID = call.ID
	changed.Subagent = call.Subagent
	changed.Cwd = call.Cwd
	return changed
}

// subject returns the argument that says most about a call, or else all of its
// strings. It is plain text: JSON's escapes would hide matches from redaction.
func subject(input []byte) string {
	for _, key := range []string{"command", "file_path", "notebook_path", "pattern", "url", "query", "description"} {
		if text := jsonedit.String(jsonedit.Get(input, key)); text != "" {
			return text
		}
	}
	var texts []string
	jsonedit.MapStrings(input, func(_, text string) string {
		texts = append(texts, text)
		return text
	})
	return strings.Join(texts, " ")
}

// content returns the text that a file tool would save.
func content(input []byte) string {
	var all strings.Builder
	jsonedit.MapStrings(input, func(key, text string) string {
		if key == "content" || key == "new_string" || key == "new_source" {
			all.WriteString(text + "\n")
		}
		return text
	})
	return all.String()
}

var notInName = regexp.MustCompile(`[^\w-]`)

// MCPTool returns the name under which the CLI offers a server's tool.
func MCPTool(server, tool string) string {
	return notInName.ReplaceAllString(rules.MCPPrefix+server+"__"+tool, "_")
}
