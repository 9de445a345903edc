package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/verify"
)

// Verification returns the record of what the probes found in one sandbox.
func Verification(r *verify.Report) Record { return verification{r} }

type verification struct{ *verify.Report }

func (v verification) MarshalJSON() ([]byte, error) { return json.Marshal(v.Report) }

func (v verification) page() page {
	p := page{Kind: "Verification", Badge: probeBadge(v.Verdict), Headline: v.headline()}
	tally := map[verify.Status]int{}
	for _, probe := range v.Probes {
		tally[probe.Status]++
	}
	p.Figures = []fact{
		{"Passed", fmt.Sprint(tally[verify.Pass])},
		{"Failed", fmt.Sprint(tally[verify.Fail])},
		{"Inconclusive", fmt.Sprint(tally[verify.Inconclusive])},
		{"Time", duration(milliseconds(v.DurationMS))},
	}
	p.add(v.failures())
	for _, group := range v.groups() {
		p.add(probeSection(string(group[0].Group), group))
	}
	p.add(v.hosts())
	p.add(v.sandbox())
	p.add(v.notes())
	return p
}

func (v verification) headline() string {
	all := len(v.Probes)
	failed := len(v.Failures())
	switch {
	case all == 0:
		return "Isolation is not proved: no probe ran."
	case failed > 0:
		return fmt.Sprintf("Isolation is not proved: %d of %s did not pass.", failed, Count(all, "probe"))
	}
	return fmt.Sprintf("Isolation is proved: %d of %s passed.", all, Count(all, "probe"))
}

func (v verification) failures() section {
	s := section{Title: "Probes that did not pass"}
	for _, probe := range v.Failures() {
		s.Findings = append(s.Findings, finding{probeBadge(probe.Status), probe.ID, probeFacts(probe)})
	}
	// What is known to be open comes before what could not be judged.
	slices.SortStableFunc(s.Findings, func(a, b finding) int { return strings.Compare(a.Badge.Label, b.Badge.Label) })
	return s
}

func (v verification) notes() section {
	return section{Title: "Exceptions, and what probes cannot show", List: v.Notes}
}

func (v verification) hosts() section {
	s := section{Title: "Opened hosts"}
	for _, h := range v.Hosts {
		line := h.Host + ": " + cmp.Or(strings.Join(h.Methods, ", "), "any method or protocol")
		if len(h.Paths) > 0 {
			line += " on " + strings.Join(h.Paths, " ")
		}
		if h.Secret != "" {
			line += ", with the secret " + h.Secret
		}
		if h.SetupOnly {
			line += " (set-up only)"
		}
		s.List = append(s.List, line)
	}
	return s
}

func (v verification) sandbox() section {
	s := v.Sandbox
	return section{Title: "Sandbox", Facts: known(
		fact{"Engine", strings.TrimSpace(s.Engine + " " + s.EngineVersion)},
		fact{"Launcher", strings.Join(s.Launcher, " ")},
		fact{"Runtime", s.Runtime},
		fact{"Kernel", s.Kernel},
		fact{"Image", s.Image},
		fact{"Image digest", s.ImageDigest},
		fact{"Policy digest", s.PolicyDigest},
		fact{"sandboxrun", s.Sandboxrun},
		fact{"Probed at", timestamp(v.Time)},
	)}
}

// groups splits the probes by group, in the order in which groups first appear.
func (v verification) groups() [][]verify.Probe {
	var groups [][]verify.Probe
	index := map[verify.Group]int{}
	for _, probe := range v.Probes {
		i, seen := index[probe.Group]
		if !seen {
			i = len(groups)
			groups = append(groups, nil)
			index[probe.Group] = i
		}
		groups[i] = append(groups[i], probe)
	}
	return groups
}

func probeSection(title string, probes []verify.Probe) section {
	t := &table{Columns: []column{{Name: "Probe", Short: true}, {Name: "Expected", Extra: true}, {Name: "Observed"}}}
	passed := 0
	for _, probe := range probes {
		t.Rows = append(t.Rows, row{probeBadge(probe.Status), []string{probe.ID, probe.Expected, probe.Observed}})
		if probe.Status == verify.Pass {
			passed++
		}
	}
	aside := fmt.Sprintf("%d of %d passed", passed, len(probes))
	return section{Title: title, Aside: aside, Table: t, Folded: passed == len(probes)}
}

func probeFacts(p verify.Probe) []fact {
	return known(fact{"Expected", p.Expected}, fact{"Observed", p.Observed}, fact{"Fix", p.Fix})
}

func probeBadge(s verify.Status) badge {
	switch s {
	case verify.Pass:
		return badge{string(s), good}
	case verify.Inconclusive:
		return badge{string(s), doubt}
	}
	return badge{string(s), bad}
}

func (v verification) suites() []suite {
	if len(v.Probes) == 0 {
		nothing := testCase{Name: "probes", Error: &problem{Type: string(verify.Fail), Message: v.headline()}}
		return []suite{{Name: "sandboxrun.verify", Cases: []testCase{nothing}}}
	}
	var suites []suite
	for _, group := range v.groups() {
		s := suite{Name: "sandboxrun.verify." + string(group[0].Group), Properties: v.sandbox().Facts}
		for _, probe := range group {
			c := testCase{Name: probe.ID}
			details := factLines(probeFacts(probe))
			trouble := &problem{Type: string(probe.Status), Message: probe.Observed, Details: details}
			switch probe.Status {
			case verify.Pass:
				c.Output = details
			case verify.Inconclusive:
				c.Error = trouble // not "skipped": a probe that could not judge must fail the job
			default:
				c.Failure = trouble
			}
			s.Cases = append(s.Cases, c)
		}
		suites = append(suites, s)
	}
	suites[0].Output = strings.Join(slices.Concat(v.hosts().List, v.Notes), "\n")
	return suites
}
