// Package verify judges whether a sandbox is what it claims to be.
//
// A process inside the sandbox tries what is forbidden and lists what is
// present. [Judge] compares that with what was asked for. The package starts
// nothing: package sandbox has the evidence gathered, and returns a [Report].
package verify

import (
	"slices"
	"time"
)

// Report is the record of one verification, and the content of
// verification.json. All text in it may come from inside the sandbox.
type Report struct {
	Version int       `json:"version"`
	Verdict Status    `json:"verdict"` // Pass if every probe passed, else Fail
	Time    time.Time `json:"time"`
	// DurationMS is how long the probes took, in milliseconds.
	DurationMS float64 `json:"duration_ms"`
	Sandbox    Sandbox `json:"sandbox"`
	Probes     []Probe `json:"probes"`
	// Hosts are those that open once the probes have passed.
	Hosts []Host `json:"hosts,omitempty"`
	// Notes name the exceptions in this sandbox and what probes cannot show.
	Notes []string `json:"notes"`
}

// Host is one of the policy's entries that open a host.
type Host struct {
	Host string `json:"host"`
	// Methods is empty for a host that takes anything, and Paths for every path.
	Methods []string `json:"methods,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	// Secret is the name of the variable whose value the host is given.
	Secret    string `json:"secret,omitempty"`
	SetupOnly bool   `json:"setup_only,omitempty"`
}

// Sandbox says what was probed.
type Sandbox struct {
	// Engine is "docker" or "oci", or "launcher" for someone else's sandbox.
	Engine        string `json:"engine"`
	EngineVersion string `json:"engine_version,omitempty"`
	Runtime       string `json:"runtime"`
	Kernel        string `json:"kernel"`
	Image         string `json:"image"`
	ImageDigest   string `json:"image_digest"`
	PolicyDigest  string `json:"policy_digest"`
	// Sandboxrun is the version of the program that made the report.
	Sandboxrun string `json:"sandboxrun"`
	// Launcher is the command that reached someone else's sandbox.
	Launcher []string `json:"launcher,omitempty"`
}

// Probe is the outcome of one check. Its ID is stable across releases.
type Probe struct {
	ID       string `json:"id"`
	Group    Group  `json:"group"`
	Status   Status `json:"status"`
	Expected string `json:"expected"`
	Observed string `json:"observed"`
	Fix      string `json:"fix"`
}

// Status is a probe's outcome. Only Pass lets anything start.
type Status string

// The statuses. A probe whose positive control failed is Inconclusive.
const (
	Pass         Status = "pass"
	Fail         Status = "fail"
	Inconclusive Status = "inconclusive"
)

// Group is the part of the isolation that a probe is about.
type Group string

// The groups, in the order of a report.
const (
	Filesystem Group = "filesystem"
	Network    Group = "network"
	Identity   Group = "identity"
	Kernel     Group = "kernel"
	Limits     Group = "limits"
	Secrets    Group = "secrets"
	Settings   Group = "settings"
	Rules      Group = "rules"
)

// Add appends probes and brings the verdict up to date. A report with no
// probes has proved nothing, and fails.
func (r *Report) Add(probes ...Probe) {
	r.Probes = append(r.Probes, probes...)
	r.Verdict = Fail
	if len(r.Probes) > 0 && len(r.Failures()) == 0 {
		r.Verdict = Pass
	}
}

// Failures returns the probes that did not pass.
func (r *Report) Failures() []Probe {
	return slices.DeleteFunc(slices.Clone(r.Probes), func(p Probe) bool { return p.Status == Pass })
}
