package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/report"
	"github.com/sandboxrun/sandboxrun/internal/run"
	"github.com/sandboxrun/sandboxrun/internal/text"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/sandbox"
)

const (
	progressWidth = 160
	// maxListed is how many changed files the summary names.
	maxListed = 10
)

// progress prints one line for each thing that the agent does.
type progress struct {
	mu sync.Mutex
	// said is held back until more follows, since the last text is the result.
	said string
	// gatePassed holds until the next tool call or failure. The last gate then has no news.
	gatePassed bool
}

func (p *progress) show(e record.Event) {
	label, text := describeEvent(e)
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.Kind == record.KindGate && !e.Failed && p.gatePassed {
		return
	}
	if e.Kind == record.KindGate || e.Kind == record.KindToolCall {
		p.gatePassed = e.Kind == record.KindGate && !e.Failed
	}
	if p.said != "" && (e.Kind == record.KindToolCall || e.Kind == record.KindText || e.Kind == record.KindGate && e.Failed) {
		printStep("agent", p.said)
		p.said = ""
	}
	if e.Kind == record.KindText {
		p.said = e.Text
	} else if label != "" {
		printStep(label, text)
	}
}

// describeEvent gives no label for an event that is not worth a line.
func describeEvent(e record.Event) (label, text string) {
	switch {
	case e.Kind == record.KindToolCall:
		text = strings.TrimPrefix(e.Input, sandbox.Workdir+"/")
		if e.Subagent != "" {
			text += " (subagent)"
		}
		return e.Tool, text
	case e.Kind == record.KindGate && e.Failed:
		return "gate", fmt.Sprintf("failed with exit code %d: %s", e.Status, e.Input)
	case e.Kind == record.KindGate:
		return "gate", "passed: " + e.Input
	case e.Kind == record.KindHook && e.Decision == record.Deny && !deniesCall(policy.Event(e.Text)):
		return "hook", e.Reason
	case e.Kind != record.KindHook && e.Decision == record.Deny:
		return "denied", e.Reason
	case e.Kind == record.KindNote && e.Failed:
		return "note", e.Text
	}
	return "", ""
}

// deniesCall reports whether a hook's denial at that event gets a line as the call's.
func deniesCall(event policy.Event) bool {
	return event == policy.PreToolUse || event == policy.PermissionRequest
}

func printStep(label, message string) {
	message = strings.Join(strings.Fields(message), " ")
	if runes := []rune(message); len(runes) > progressWidth {
		message = string(runes[:progressWidth]) + "…"
	}
	fmt.Fprintln(os.Stderr, text.Line(fmt.Sprintf("  %-7s %s", label, message)))
}

// summarize prints the last lines of a run.
func summarize(j *run.Job, options sandbox.Options) {
	r := j.Result
	for _, warning := range r.Warnings {
		say("warning: " + warning)
	}
	if r.Gate != nil && !r.Gate.Passed && r.Gate.Output != "" {
		say("the end of the gate's output:\n    " + strings.ReplaceAll(r.Gate.Output, "\n", "\n    "))
	}
	if r.Reason != "" {
		say(fmt.Sprintf("%s: %s", r.Status, r.Reason))
	}
	for _, hint := range r.Hints {
		say(hint)
	}
	if r.Status == record.Refused {
		return
	}
	cost := fmt.Sprintf("$%.4f", r.TotalCostUSD)
	if r.CostEstimated {
		cost += " (estimated)"
	}
	say(fmt.Sprintf("%s: %s, %d tokens, %s, %s, %d denied",
		r.Status, report.Count(r.NumTurns, "turn"), r.Usage.Total(), cost, r.Duration().Round(100*time.Millisecond), len(r.Denials)))
	if preparation := r.LongPreparation(); preparation > 0 {
		say("preparation, before that: " + preparation.Round(100*time.Millisecond).String())
	}
	say("changed: " + listFiles(r.ChangedFiles))
	say("records: " + j.Dir.Path)
	sayHowToApply(j, options)
}

func sayHowToApply(j *run.Job, options sandbox.Options) {
	if !options.Policy.Workdir.Copy || len(j.Result.ChangedFiles) == 0 {
		return
	}
	args := asTyped(j.Dir.Path)
	if here, _ := os.Getwd(); here != options.Workdir {
		args = "-C " + asTyped(options.Workdir) + " " + args
	}
	say("that was a copy; to take the changes: sandboxrun apply " + args)
}

// asTyped quotes a path only if a shell needs that.
func asTyped(path string) string {
	quoted, _ := syntax.Quote(path, syntax.LangBash) // it fails only on a NUL, which no path has
	return quoted
}

func listFiles(files []string) string {
	if len(files) == 0 {
		return "nothing"
	}
	list := text.Line(strings.Join(files[:min(len(files), maxListed)], ", "))
	if len(files) > maxListed {
		list += fmt.Sprintf(" and %d more", len(files)-maxListed)
	}
	return list
}
