package claude

import (
	"bytes"
	"encoding/json"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// Suspended is part of what the interactive CLI prints after Ctrl-Z.
const Suspended = "Run `fg`"

// InteractiveEnv holds further variables for the interactive CLI.
var InteractiveEnv = []string{
	// It would ask two hosts for plugins at each start.
	"CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1",
	// Sessions in the background would end with the sandbox, unseen.
	"CLAUDE_CODE_DISABLE_AGENT_VIEW=1",
}

// StateFile is where in HOME the CLI notes what it has asked its user.
const StateFile = ".claude.json"

// Onboarded returns a StateFile with which the interactive CLI opens on its
// prompt: it asks nothing about a theme, the workdir or the key.
func Onboarded(cwd, key string) []byte {
	type project struct {
		Trusted   bool `json:"hasTrustDialogAccepted"`
		Onboarded bool `json:"hasCompletedProjectOnboarding"`
	}
	const remembered = 20 // characters at the end of a key
	return encode(struct {
		Onboarded bool                `json:"hasCompletedOnboarding"`
		Keys      map[string][]string `json:"customApiKeyResponses"`
		Projects  map[string]project  `json:"projects"`
	}{
		true,
		map[string][]string{"approved": {key[max(0, len(key)-remembered):]}, "rejected": {}},
		map[string]project{pathrule.Workdir: {true, true}, cwd: {true, true}},
	})
}

// Spent returns the cost so far that an entry of a conversation notes, if it notes one.
func Spent(entry []byte) (usd float64, ok bool) {
	var state struct {
		Type string  `json:"type"`
		USD  float64 `json:"totalCostUSD"`
	}
	ok = bytes.Contains(entry, []byte(`"cost-state"`)) && json.Unmarshal(entry, &state) == nil && state.Type == "cost-state"
	return state.USD, ok
}
