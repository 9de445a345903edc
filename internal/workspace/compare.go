package workspace

import (
	"github.com/sandboxrun/sandboxrun/internal/workspace/scripts"
	"github.com/sandboxrun/sandboxrun/policy"
)

// GateAdvice ends each warning of a changed file behind the gate.
const GateAdvice = "check that the gate still tests what it should"

// gateBaseline notes the files that define the gate, as the sandbox gets them. It is nil without a gate.
func (w *Workspace) gateBaseline(p *policy.Policy) *scripts.Baseline {
	if p.Hooks.Gate.Run == "" {
		return nil
	}
	dir := scripts.Workdir{Dir: w.Dir, Files: w.Root(), Tree: w.Before, Elsewhere: holding(w.parts, w.layers())}
	return scripts.Find(dir, p.Hooks.Gate.Run, shellIn(p, startDir(w.Before, w.Dir, p))).Baseline(w.plan)
}

// compare tells of the protected files that changed, and of those that define the gate.
func (e *ending) compare() {
	for _, change := range e.plan.Compare(e.Before, e.after, e.Copy) {
		rule := change.Hold.Rule
		switch {
		case e.recovering || e.lostMount(change.Hold.Path): // the user has worked there since, or has been told
		case e.Copy || rule.Builtin && change.Path == change.Hold.Path:
			e.violation("%s changed during the run, against %s: check it before anything runs it", change.Path, rule.Name)
		default: // an editor keeps its state in its folder, and a log may lie under a rule
			e.warn("%s changed during the run, though %s holds it: check it, unless that was you", change.Path, rule.Name)
		}
	}
	if e.gate == nil {
		return
	}
	for _, change := range e.gate.Changes(e.after) {
		e.warn("the run %s %s, which %s: %s", change.Verb, change.Path, change.Role, GateAdvice)
	}
}

func (w *Workspace) lostMount(name string) bool {
	for _, a := range w.anchors {
		if a.name == name {
			return w.isLost(a)
		}
	}
	return false
}
