// Package record defines what a run leaves in its directory, and writes and
// reads it. These files are a stable interface: fields are added, never changed.
package record

import "time"

// Version is the version of result.json and of each line of audit.jsonl.
const Version = 1

// Status says how a run ended.
type Status string

// The ways in which a run can end.
const (
	Success         Status = "success"
	GateFailed      Status = "gate_failed"
	MaxTurns        Status = "max_turns"
	BudgetExceeded  Status = "budget_exceeded"
	APIError        Status = "api_error"
	InvalidOutput   Status = "invalid_output"
	PolicyViolation Status = "policy_violation"
	SetupFailed     Status = "setup_failed"
	AgentError      Status = "agent_error"
	Timeout         Status = "timeout"
	Refused         Status = "refused"
	Interrupted     Status = "interrupted"
	OutOfMemory     Status = "out_of_memory"
)

// ExitCode is the program's exit code for s. Only Success gives 0, so a status
// that is empty or unknown counts as a failure.
func (s Status) ExitCode() int {
	switch s {
	case Success:
		return 0
	case Timeout:
		return 124
	case Refused:
		return 125
	case Interrupted:
		return 130
	case OutOfMemory:
		return 137
	default:
		return 1
	}
}

// Result is the content of result.json.
type Result struct {
	Version int    `json:"version"`
	Status  Status `json:"status"`
	// Reason says why the status is not success.
	Reason string `json:"reason"`
	// Result is the agent's final text.
	Result           string  `json:"result"`
	StructuredOutput JSON    `json:"structured_output"`
	NumTurns         int     `json:"num_turns"`
	TotalCostUSD     float64 `json:"total_cost_usd"`
	// CostEstimated says that the cost comes from the gateway's counts, not from the CLI.
	CostEstimated bool     `json:"cost_estimated"`
	Usage         Usage    `json:"usage"`
	Denials       []Denial `json:"denials"`
	ChangedFiles  []string `json:"changed_files"`
	// Commits are the ids of the sandbox's commits, oldest first. Branch is the one that it ended on.
	Commits []string `json:"commits,omitempty"`
	Branch  string   `json:"branch,omitempty"`

	StartedAt time.Time `json:"started_at,omitzero"`
	// PreparationMS is the time until the sandbox was proved, which on first use
	// includes making the image. DurationMS is the time from then on.
	PreparationMS int64 `json:"preparation_ms,omitempty"`
	DurationMS    int64 `json:"duration_ms"`
	// ExitCode is that of the command given to exec.
	ExitCode *int `json:"exit_code,omitempty"`

	Prompt       string `json:"prompt,omitempty"`
	Model        string `json:"model,omitempty"`
	Mode         string `json:"mode,omitempty"`
	AgentVersion string `json:"agent_version,omitempty"`
	SessionID    string `json:"session_id,omitempty"`
	// APIStatus is the HTTP status behind an api_error, if there was one.
	APIStatus int `json:"api_status,omitempty"`
	// APIUnavailable says that the API would have failed any other run too.
	APIUnavailable bool `json:"api_unavailable,omitempty"`
	// Packages are the policy's and all that they need.
	Packages []Package `json:"packages,omitempty"`
	// Setup is nil if the policy has no set-up.
	Setup *Setup `json:"setup,omitempty"`
	// Gate is the last run of the gate command.
	Gate *Gate `json:"gate,omitempty"`

	Warnings []string `json:"warnings,omitempty"`
	// Hints say what to type next, such as the flag that would allow a host.
	Hints     []string  `json:"hints,omitempty"`
	Resources Resources `json:"resources,omitzero"`
}

// Duration is how long the run took.
func (r *Result) Duration() time.Duration {
	return time.Duration(r.DurationMS) * time.Millisecond
}

// LongPreparation is the time before the run, if it is worth a mention, and else 0.
func (r *Result) LongPreparation() time.Duration {
	if r.PreparationMS < 2000 {
		return 0
	}
	return time.Duration(r.PreparationMS) * time.Millisecond
}

// Package is one of conda-forge's, exactly.
type Package struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Build   string `json:"build"`
	SHA256  string `json:"sha256"`
}

// Setup says how the sandbox got the set-up's result.
type Setup struct {
	// Cached says that it came from a snapshot, and that no set-up ran.
	Cached bool `json:"cached"`
}

// Usage counts tokens under the names that the Messages API gives them.
type Usage struct {
	InputTokens              int64 `json:"input_tokens"`
	OutputTokens             int64 `json:"output_tokens"`
	CacheCreationInputTokens int64 `json:"cache_creation_input_tokens"`
	CacheReadInputTokens     int64 `json:"cache_read_input_tokens"`
}

// Add adds other to u.
func (u *Usage) Add(other Usage) {
	u.InputTokens += other.InputTokens
	u.OutputTokens += other.OutputTokens
	u.CacheCreationInputTokens += other.CacheCreationInputTokens
	u.CacheReadInputTokens += other.CacheReadInputTokens
}

// Input is the number of input tokens, cached or not.
func (u Usage) Input() int64 {
	return u.InputTokens + u.CacheCreationInputTokens + u.CacheReadInputTokens
}

// Total is input plus output.
func (u Usage) Total() int64 { return u.Input() + u.OutputTokens }

// Denial is a tool call that was not allowed to run.
type Denial struct {
	Tool   string `json:"tool"`
	Reason string `json:"reason"`
	// Input is the call's main argument, such as its command or path.
	Input string `json:"input,omitempty"`
	Rule  string `json:"rule,omitempty"`
}

// Gate is one run of the gate command.
type Gate struct {
	Command  string `json:"command"`
	Passed   bool   `json:"passed"`
	ExitCode int    `json:"exit_code"`
	// Output is the end of what the command printed.
	Output string `json:"output"`
	// Runs counts this run and the earlier ones.
	Runs int `json:"runs"`
	// Fresh says that it ran in a new sandbox. Cause is then set if it passes in the agent's, and says what may differ.
	Fresh bool   `json:"fresh,omitempty"`
	Cause string `json:"cause,omitempty"`
}

// Resources is what the whole sandbox used, as its cgroup counted it.
type Resources struct {
	PeakMemoryBytes int64 `json:"peak_memory_bytes"`
	CPUTimeMS       int64 `json:"cpu_time_ms"`
	OOMKills        int64 `json:"oom_kills"`
}

// JSON is an encoded value. Unlike json.RawMessage, it reads null back as empty.
type JSON []byte

// MarshalJSON implements json.Marshaler.
func (j JSON) MarshalJSON() ([]byte, error) {
	if len(j) == 0 {
		return []byte("null"), nil
	}
	return j, nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (j *JSON) UnmarshalJSON(data []byte) error {
	*j = nil
	if string(data) != "null" {
		*j = append(*j, data...)
	}
	return nil
}
