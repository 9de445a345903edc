package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/verify"
)

// run is what a run left in its directory. Only the result is always there.
type run struct {
	*record.Result
	dir          string
	verification *verify.Report
	audit        []record.Event
	policy       string
	patch        string
	patchCut     bool
}

func (r run) MarshalJSON() ([]byte, error) { return json.Marshal(r.Result) }

func (r run) page() page {
	p := page{Kind: "Run", Name: filepath.Base(r.dir), Badge: statusBadge(r.Status), Headline: r.headline()}
	p.Figures = []fact{
		{"Isolation", r.isolation()},
		{"Turns", fmt.Sprint(r.NumTurns)},
		{"Tokens", fmt.Sprint(r.Usage.Total())},
		{"Cost", cost(r.TotalCostUSD, r.CostEstimated)},
		{"Time", duration(r.Duration())},
		{"Changed files", fmt.Sprint(len(r.ChangedFiles))},
		{"Denials", fmt.Sprint(len(r.Denials))},
	}
	if preparation := r.LongPreparation(); preparation > 0 {
		p.Figures = append(p.Figures, fact{"Preparation", duration(preparation)})
	}
	if r.Reason != p.Headline {
		p.add(section{Title: "Reason", Text: r.Reason})
	}
	v := verification{r.verification}
	if v.Report != nil {
		p.add(v.failures())
	}
	p.add(section{Title: "Warnings", List: r.Warnings})
	p.add(section{Title: "What to try next", List: r.Hints})
	p.add(section{Title: "Prompt", Text: r.Prompt})
	p.add(section{Title: "Answer", Text: r.Result.Result})
	p.add(section{Title: "Structured output", Text: string(r.StructuredOutput)})
	p.add(r.gate())
	p.add(r.denials())
	p.add(timeline(r.audit))
	p.add(connections(r.audit))
	p.add(section{Title: "Changed files", List: r.ChangedFiles, Folded: r.patch != ""})
	p.add(r.diff())
	p.add(section{Title: "Policy", Text: r.policy, Folded: true})
	p.add(r.details())
	if v.Report != nil {
		p.add(probeSection("Probes", v.Probes))
		p.add(v.hosts())
		p.add(v.sandbox())
		p.add(v.notes())
	}
	return p
}

func (r run) headline() string {
	switch {
	case r.Reason != "":
		return firstLine(r.Reason)
	case r.ExitCode != nil:
		return fmt.Sprintf("The command exited with %d.", *r.ExitCode)
	case r.Status != record.Success:
		return "The run did not succeed."
	case r.Gate != nil && r.Gate.Passed:
		return "The agent finished, and the gate passed."
	}
	return "The agent finished."
}

func (r run) isolation() string {
	if r.verification == nil || r.verification.Verdict != verify.Pass {
		return "not proved"
	}
	return "proved"
}

func (r run) gate() section {
	g := r.Gate
	if g == nil {
		return section{}
	}
	outcome := badge{"passed", good}
	if !g.Passed {
		outcome = badge{"failed", bad}
	}
	facts := known(fact{"Exit code", fmt.Sprint(g.ExitCode)}, fact{"Output", strings.TrimSpace(g.Output)})
	return section{
		Title: "Gate", Aside: outcome.Label + ", " + Count(g.Runs, "run"), Folded: g.Passed,
		Findings: []finding{{outcome, g.Command, facts}},
	}
}

func (r run) denials() section {
	t := &table{Columns: []column{{Name: "Tool", Short: true}, {Name: "Input"}, {Name: "Reason"}}}
	for _, d := range r.Denials {
		t.Rows = append(t.Rows, row{denied, []string{d.Tool, d.Input, d.Reason}})
	}
	// The timeline shows them too, if there is one.
	return section{Title: "Denials", Aside: t.shorten(), Table: t, Folded: len(r.audit) > 0}
}

func (r run) diff() section {
	s := section{Title: "Diff", Diff: r.patch}
	if r.patchCut {
		s.Aside = "only the start: see " + record.PatchFile
	}
	return s
}

func (r run) details() section {
	facts := []fact{
		{"Started", timestamp(r.StartedAt)},
		{"Model", r.Model},
		{"Mode", r.Mode},
		{"Claude Code", r.AgentVersion},
	}
	if u := r.Usage; u.Total() > 0 {
		tokens := fmt.Sprintf("%d in (%d from the cache), %d out", u.Input(), u.CacheReadInputTokens, u.OutputTokens)
		facts = append(facts, fact{"Tokens", tokens})
	}
	if used := r.Resources; used.PeakMemoryBytes > 0 {
		facts = append(facts,
			fact{"Peak memory", units.BytesSize(float64(used.PeakMemoryBytes))},
			fact{"CPU time", duration(milliseconds(float64(used.CPUTimeMS)))},
			fact{"OOM kills", fmt.Sprint(used.OOMKills)})
	}
	return section{Title: "Details", Facts: known(facts...)}
}

func (r run) suites() []suite {
	c := statusCase(filepath.Base(r.dir), r.Status, r.Reason, r.Duration())
	c.Output = r.Result.Result
	if c.Failure != nil && r.Gate != nil && !r.Gate.Passed {
		c.Failure.Details += "\n" + r.Gate.Output
	}
	suites := []suite{{Name: "sandboxrun.run", Properties: r.details().Facts, Cases: []testCase{c}}}
	if r.verification != nil {
		suites = append(suites, verification{r.verification}.suites()...)
	}
	return suites
}

func statusBadge(s record.Status) badge {
	switch s {
	case record.Success:
		return badge{string(s), good}
	case record.Interrupted, record.NotStarted, record.Running, missing:
		return badge{string(s), doubt}
	}
	return badge{cmp.Or(string(s), "unknown"), bad}
}

func cost(usd float64, estimated bool) string {
	if estimated {
		return dollars(usd) + " (estimated)"
	}
	return dollars(usd)
}

func dollars(usd float64) string {
	if usd > 0 && usd < 0.1 {
		return fmt.Sprintf("$%.4f", usd)
	}
	return fmt.Sprintf("$%.2f", usd)
}
