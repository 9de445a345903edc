package caller

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
	"github.com/sandboxrun/sandboxrun/policy"
)

// object is a JSON object as the CLI and the SDKs read one: letter case counts
// in a key, and of two equal keys the last holds. A struct would read it otherwise.
type object map[string]json.RawMessage

// parse gives nil for anything but an object.
func parse(data []byte) (o object) {
	if json.Unmarshal(data, &o) != nil {
		return nil
	}
	return o
}

func (o object) text(key string) string { return jsonedit.String(o[key]) }

// has reports whether a member holds something.
func (o object) has(key string) bool {
	return !slices.Contains([]string{"", "null", "[]", "{}"}, string(o[key]))
}

// stray returns the first member that holds something and is not allowed, or "".
func (o object) stray(allowed []string) string {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if o.has(key) && !slices.Contains(allowed, key) {
			return key
		}
	}
	return ""
}

func (o object) encode() json.RawMessage {
	data, err := json.Marshal(o)
	if err != nil {
		panic(err) // each member was parsed or quoted
	}
	return data
}

// The allowlists of the control protocol.
var (
	// plainRequests pass from the caller whatever they hold.
	plainRequests = strings.Fields(`background_tasks cancel_async_message file_suggestions generate_session_title
		get_binary_version get_context_usage get_hooks_listing get_plan get_session_cost get_settings get_status
		get_task_output get_usage interrupt list_models list_permission_rules mcp_message mcp_read_resource mcp_reconnect
		mcp_status mcp_toggle read_file rename_session rewind_files seed_read_state set_max_thinking_tokens set_model
		set_prompt_suggestions_paused side_question stop_task`)
	// questions pass from the sandbox. Those for a fresh token are not among them.
	questions = strings.Fields(`can_use_tool elicitation hook_callback mcp_message request_user_dialog`)

	initializeKeys = strings.Fields(`subtype agentProgressSummaries agents appendSubagentSystemPrompt appendSystemPrompt
		codeRunningMcpTools disallowedTools excludeDynamicSections forwardNestedSubagentToolCalls forwardSubagentText hooks
		jsonSchema mcpServers perTaskStopAffordance planModeInstructions promptSuggestions rapidFollowupPreempt
		sdkMcpServerConfigs sdkMcpServerManifests sdkMcpServerManifestsOrigin sdkMcpServers skills supportedDialogKinds
		systemPrompt systemPromptSnapshot title`)
	agentKeys = strings.Fields(`autoCompactWindow background criticalSystemReminder_EXPERIMENTAL description
		disallowedTools effort initialPrompt maxTurns mcpServers model omitClaudeMd permissionMode prompt skills tools`)
	settingKeys = strings.Fields(`alwaysThinkingEnabled attribution effortLevel fastMode includeCoAuthoredBy language
		model showThinkingSummaries`)
)

// checkRequest says why a control request of the caller's may not reach the CLI.
func checkRequest(p *policy.Policy, request object) error {
	switch subtype := request.text("subtype"); subtype {
	case "initialize":
		return checkInitialize(p, request)
	case "set_model":
		return checkModel(p, request.text("model"))
	case "set_permission_mode":
		return checkMode(p, request.text("mode"))
	case "mcp_set_servers":
		return checkServers(p, request["servers"])
	case "apply_flag_settings":
		return checkSettings(request["settings"])
	default:
		if !slices.Contains(plainRequests, subtype) {
			return fmt.Errorf("the request %.100q does not pass into the sandbox", subtype)
		}
		return nil
	}
}

func checkInitialize(p *policy.Policy, request object) (err error) {
	if key := request.stray(initializeKeys); key != "" {
		return fmt.Errorf("the option %.100q does not pass into the sandbox: %s", key, usePolicy)
	}
	if request.has("jsonSchema") {
		err = checkSchema(p)
	}
	if request.has("agents") {
		err = errors.Join(err, checkAgents(p, request["agents"]))
	}
	var inProcess []string
	_ = json.Unmarshal(request["sdkMcpServers"], &inProcess) // the CLI refuses any other form
	return errors.Join(err, checkServers(p, request["mcpServers"]), checkServerNames(p, inProcess))
}

func checkMode(p *policy.Policy, name string) error {
	mode, _ := policy.ParseMode(name)
	if _, err := p.CapMode(mode); err != nil {
		return err
	}
	if p.Agent.Mode != "" && mode != p.Agent.Mode {
		return fmt.Errorf("the policy sets the mode %s: take out agent.mode and --mode to let the caller choose", p.Agent.Mode)
	}
	return nil
}

func checkSchema(p *policy.Policy) error {
	if p.Agent.OutputSchema != "" {
		return errors.New("the policy has an output schema too: take out one of them")
	}
	return nil
}

func checkSettings(data []byte) error {
	settings := parse(data)
	if settings == nil {
		return errors.New("no settings file is loaded: " + usePolicy)
	}
	switch key := settings.stray(settingKeys); key {
	case "":
		return nil
	case "sandbox":
		return errors.New("the CLI's own sandbox cannot start inside this one: leave that option out")
	default:
		return fmt.Errorf("the setting %.100q does not pass into the sandbox: %s", key, usePolicy)
	}
}

func checkAgents(p *policy.Policy, data []byte) error {
	agents := parse(data)
	if agents == nil {
		return errors.New("no file of agents is loaded: give the JSON itself")
	}
	for name, definition := range agents {
		agent := parse(definition)
		if key := agent.stray(agentKeys); key != "" {
			return fmt.Errorf("%.100q of the agent %.100q does not pass into the sandbox: leave it out", key, name)
		}
		if err := checkMode(p, agent.text("permissionMode")); err != nil && agent.has("permissionMode") {
			return fmt.Errorf("the agent %.100q has a mode of its own, but %w", name, err)
		}
	}
	return nil
}

func checkServers(p *policy.Policy, servers []byte) error {
	return checkServerNames(p, slices.Collect(maps.Keys(parse(servers))))
}

// checkServerNames keeps a caller's server from taking over the rules for one of the policy's.
func checkServerNames(p *policy.Policy, names []string) error {
	for _, name := range names {
		if _, taken := p.Agent.MCPServers[name]; taken {
			return fmt.Errorf("the policy has an MCP server named %q too: rename one of them", name)
		}
		if err := leaveToFloor(p, "agent.mcp_servers"); err != nil {
			return err
		}
	}
	return nil
}
