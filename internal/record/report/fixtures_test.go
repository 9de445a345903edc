package report

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

var start = time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)

func sampleVerification() *verify.Report {
	r := &verify.Report{
		Version: 1, Time: start, DurationMS: 12.3, Notes: []string{"Probes cannot show that the kernel has no bugs."},
		Sandbox: verify.Sandbox{
			Engine: "docker", EngineVersion: "27.1", Runtime: "runc", Kernel: "6.1.0", Image: "debian:12",
			ImageDigest: "sha256:1111", PolicyDigest: "sha256:2222", Sandboxrun: "v1.2.3",
		},
	}
	r.Add(
		verify.Probe{ID: "filesystem.root", Group: verify.Filesystem, Status: verify.Pass, Expected: "read-only", Observed: "EROFS"},
		verify.Probe{ID: "network.host", Group: verify.Network, Status: verify.Inconclusive, Observed: "the control failed"},
		verify.Probe{ID: "limits.memory", Group: verify.Limits, Status: verify.Fail, Expected: "4GiB", Observed: "max", Fix: "Set it."},
		verify.Probe{ID: "filesystem.mounts", Group: verify.Filesystem, Status: verify.Pass, Observed: "9 mounts"},
	)
	return r
}

func sampleRun() run {
	audit := []record.Event{
		{Kind: record.KindModelRequest, Status: 200},
		{Kind: record.KindToolCall, ToolUseID: "a", Tool: "Read", Input: ".env"},
		{Kind: record.KindToolCall, ToolUseID: "b", Tool: "Bash", Input: "npm test"},
		{Kind: record.KindDecision, ToolUseID: "a", Decision: record.Deny, Reason: "It holds secrets."},
		{Kind: record.KindDecision, ToolUseID: "b", Decision: record.Allow},
		{Kind: record.KindToolResult, ToolUseID: "a", Failed: true, Reason: "hook error"},
		{Kind: record.KindConnection, Host: "pkg.example.com:443", Decision: record.Allow, BytesReceived: 1024},
		{Kind: record.KindConnection, Host: "pkg.example.com:443", Decision: record.Allow, BytesReceived: 1024},
		{Kind: record.KindConnection, Host: "other.example.com:443", Decision: record.Deny, Reason: "not allowed"},
		{Kind: record.KindToolResult, ToolUseID: "b"},
		{Kind: record.KindToolCall, ToolUseID: "c", Tool: "Bash", Input: "sleep 9", Subagent: "Explore"},
		{Kind: record.KindGate, Input: "npm test", Failed: true},
	}
	for i := range audit {
		audit[i].Time = start.Add(time.Duration(i) * time.Second)
	}
	return run{
		dir: "/runs/fix", verification: sampleVerification(), audit: audit,
		patch: "diff --git a/q.sql b/q.sql\n--- a/q.sql\n+++ b/q.sql\n@@ -1,2 +1,2 @@\n--- old\n+-- new\n select 1;\n",
		Result: &record.Result{
			Version: 1, Status: record.GateFailed, Reason: "the gate failed", Prompt: "Make the tests pass.", Result: "Done.",
			NumTurns: 4, TotalCostUSD: 0.25, DurationMS: 12_000, Usage: record.Usage{InputTokens: 900, OutputTokens: 100},
			Denials:      []record.Denial{{Tool: "Read", Input: ".env", Reason: "It holds secrets."}},
			ChangedFiles: []string{"q.sql"}, Warnings: []string{"a warning"}, Hints: []string{"--allow-host other.example.com"},
			Gate: &record.Gate{Command: "npm test", ExitCode: 1, Output: "1 failing", Runs: 2},
		},
	}
}

// filledRun has text in every field that a sandbox or an edited file could fill.
func filledRun(text string) run {
	v := &verify.Report{Version: 1, Notes: []string{text}, Sandbox: verify.Sandbox{
		Engine: text, Runtime: text, Kernel: text, Image: text, ImageDigest: text, Launcher: []string{text},
	}}
	for _, status := range []verify.Status{verify.Pass, verify.Status(text)} {
		v.Add(verify.Probe{ID: text, Group: verify.Group(text), Status: status, Expected: text, Observed: text, Fix: text})
	}
	v.Add(verify.Probe{Group: verify.Group(text + "2"), Status: verify.Pass})
	structured, _ := json.Marshal(text)
	return run{
		dir: text, verification: v, patch: "+" + text + "\n" + text,
		audit: []record.Event{
			{Kind: record.KindToolCall, Tool: text, Subagent: text, Input: text, Reason: text},
			{Kind: record.KindConnection, Host: text, Reason: text},
			{Kind: record.Kind(text), Text: text},
		},
		Result: &record.Result{
			Version: 1, Status: record.Status(text), Reason: text, Prompt: text, Result: text, Model: text,
			StructuredOutput: structured, ChangedFiles: []string{text}, Warnings: []string{text}, Hints: []string{text},
			Denials: []record.Denial{{Tool: text, Input: text, Reason: text}},
			Gate:    &record.Gate{Command: text, Output: text},
		},
	}
}

func filledRecords(text string) []Record {
	r := filledRun(text)
	summary := &record.Summary{Stopped: text, Tasks: []record.Task{{ID: text, Status: record.Status(text), Reason: text}}}
	return []Record{r, verification{r.verification}, Batch("/absent", summary)}
}

func render(t require.TestingT, format Format, records ...Record) string {
	var out strings.Builder
	require.NoError(t, Write(&out, format, records...))
	return out.String()
}

// store writes r as a real run does, and returns its directory.
func store(t *testing.T, dir string, r run) string {
	t.Helper()
	d, err := record.Create(dir)
	require.NoError(t, err)
	for _, e := range r.audit {
		d.Audit(e)
	}
	require.NoError(t, d.WriteFile(record.VerificationFile, []byte(render(t, JSON, verification{r.verification}))))
	require.NoError(t, d.WriteFile(record.PatchFile, []byte(r.patch)))
	require.NoError(t, d.WriteResult(r.Result))
	require.NoError(t, d.Close())
	return dir
}
