package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
)

// check is one entry of the catalogue.
type check struct {
	id            string
	expected, fix string
	// oursOnly marks what cannot be judged in someone else's sandbox.
	oursOnly bool
	judge    func(*scene) finding
}

type finding struct {
	status   Status
	observed string
	// expected replaces the check's, where it depends on the plan.
	expected string
}

func pass(observed string) finding         { return finding{status: Pass, observed: observed} }
func fail(observed string) finding         { return finding{status: Fail, observed: observed} }
func inconclusive(observed string) finding { return finding{status: Inconclusive, observed: observed} }

func unread(path string) finding { return inconclusive(path + " could not be read") }

// failIfAny fails with a list of what is unexpected, and passes if there is nothing.
func failIfAny(unexpected []string, observed string) finding {
	if len(unexpected) == 0 {
		return pass(observed)
	}
	return fail(summarize(unexpected))
}

// summarize lists the first few items.
func summarize(items []string) string {
	const most = 12
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	if len(items) > most {
		items = append(items[:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, "; ")
}

// notApplied is the fix wherever we asked the engine for the right thing.
const notApplied = "the engine, or a proxy or plugin before it, did not apply the request: "

func catalogue() []check {
	return slices.Concat(filesystemChecks, networkChecks, allowlistChecks,
		identityChecks, kernelChecks, limitChecks, secretChecks, settingChecks)
}

// rejudge gives checks other judges, by id.
func rejudge(checks []check, judges map[string]func(*scene) finding) []check {
	for i, c := range checks {
		if judge := judges[c.id]; judge != nil {
			checks[i].judge = judge
		}
	}
	return checks
}

// Judge runs every probe of the catalogue on the evidence, and then one for
// each of the plan's rules. Only sandboxrun itself can gather evidence.
func Judge(e *evidence.Evidence) []Probe {
	s := newScene(e)
	checks := catalogue()
	if !e.Plan.Shares.Has(evidence.Processes) && !e.Plan.Foreign {
		checks = slices.DeleteFunc(checks, func(c check) bool { return c.id == hostViewID })
	}
	if e.Seen.Sentry != nil {
		s = gVisorScene(e)
		checks = gVisorCatalogue(checks)
	}
	if e.Plan.Pod {
		checks = podCatalogue(checks)
	}
	if len(e.Plan.Withheld.Secrets) > 0 {
		checks = append(checks, withheldCheck)
	}
	var probes []Probe
	for _, c := range append(checks, ruleChecks(e.Plan.Binds)...) {
		found := inconclusive("this can be judged only in a sandbox that sandboxrun made")
		if !c.oursOnly || !e.Plan.Foreign {
			found = c.judge(s)
		}
		if e.Plan.Foreign {
			c.fix = strings.TrimPrefix(c.fix, notApplied)
		}
		group, _, _ := strings.Cut(c.id, ".")
		probes = append(probes, Probe{
			ID:       c.id,
			Group:    Group(group),
			Status:   found.status,
			Expected: cmp.Or(found.expected, c.expected),
			Observed: cut(found.observed),
			Fix:      c.fix,
		})
	}
	return probes
}

func cut(text string) string {
	const most = 2000
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}
