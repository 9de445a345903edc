package run

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/record/redact"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/workspace"
	"github.com/sandboxrun/sandboxrun/policy"
	"github.com/sandboxrun/sandboxrun/verify"
)

// Earlier is the run that a resumed one goes on from. Anyone may have written
// its directory, so only what tightens a run is taken from there.
type Earlier struct {
	// Dir is "" if the run's records are not known.
	Dir string
}

// protections are the keys of policy.json that carry over.
type protections struct {
	Permissions struct{ Deny, Ask []policy.Rule }
	Hooks       struct{ Redact []policy.Redaction }
	Workdir     struct{ Copy bool }
}

const giveAgain = "give that run's policy and flags again"

// carryOver adds the earlier run's protections to p, and returns the patch, if
// any, that puts its edits into the new copy.
func (e *Earlier) carryOver(p *policy.Policy, r Request, warn func(string)) (seed string, err error) {
	if e.Dir == "" {
		warn("the earlier run's records are gone, so none of its rules, nor its copy, carries over: " + giveAgain)
		return "", nil
	}
	var report verify.Report
	if _, err := readJSON(filepath.Join(e.Dir, record.VerificationFile), &report); err != nil {
		return "", err
	}
	var kept protections
	stored, err := readJSON(filepath.Join(e.Dir, record.PolicyFile), &kept)
	if err != nil {
		return "", err
	}
	inForce, err := p.WithFloors(r.Flags["floor"]...)
	if err != nil {
		return "", err
	}
	samePolicy := report.Sandbox.PolicyDigest == inForce.Digest()
	if stored == nil {
		kept = shownBy(&report)
	}
	if !samePolicy {
		if err := kept.addTo(p, report.Sandbox.PolicyDigest, len(r.Flags["policy"]) > 0, warn); err != nil {
			return "", err
		}
		warnOfTheRest(stored, inForce, warn)
	}
	if !kept.Workdir.Copy {
		return "", nil
	}
	if len(r.Flags["copy"]) > 0 && !p.Workdir.Copy {
		warn("the earlier run worked on a copy, so the workdir has its edits only if you applied them")
		return "", nil
	}
	p.Workdir.Copy = true
	return e.edits(r.Out, warn)
}

// readJSON returns nil for a file that does not exist.
func readJSON[T any](path string, value *T) ([]byte, error) {
	const limit = 16 << 20
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a plain file of at most %d MiB", path, limit>>20)
	}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, value)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): remove it, and %s", path, err, giveAgain)
	}
	return data, nil
}

// shownBy reads what the probes tell of a run that kept no policy.json.
func shownBy(report *verify.Report) (kept protections) {
	for _, probe := range report.Probes {
		name, isRule := strings.CutPrefix(probe.ID, "rules.path:")
		if rule, err := rules.Parse(name); isRule && err == nil && rule.Access() != rules.NoPath {
			kept.Permissions.Deny = append(kept.Permissions.Deny, policy.Rule{Rule: name})
		}
	}
	kept.Workdir.Copy = workspace.SaysCopy(report.Notes)
	return kept
}

func (k protections) addTo(p *policy.Policy, digest string, hasPolicy bool, warn func(string)) error {
	path, err := privateRules(digest)
	if err != nil {
		return err
	}
	if _, err := readJSON(path, &k); err != nil {
		return err
	}
	var masked bool
	tightens := func(rule policy.Rule) bool {
		if rule.Rule == redact.Mask {
			masked = true
			return false
		}
		parsed, _ := rules.Parse(rule.Rule) // Validate reports a bad one
		if strings.HasPrefix(parsed.Spec, "!") {
			warn("the exception " + rule.Rule + " of the earlier run does not carry over: " + giveAgain)
			return false
		}
		return true
	}
	p.Permissions.Deny = union(p.Permissions.Deny, k.Permissions.Deny, tightens)
	p.Permissions.Ask = union(p.Permissions.Ask, k.Permissions.Ask, tightens)
	p.Hooks.Redact = union(p.Hooks.Redact, k.Hooks.Redact, func(r policy.Redaction) bool {
		masked = masked || r.Pattern == redact.Mask
		return r.Pattern != redact.Mask
	})
	const lost = "a rule or pattern of the earlier run holds a secret, and was kept only on the machine that ran it"
	if masked && !hasPolicy {
		return errors.New(lost + ": " + giveAgain)
	} else if masked {
		warn(lost + ": see that the policy has it")
	}
	return nil
}

// union adds to own those of the earlier items that it lacks and that keep accepts.
func union[T comparable](own, earlier []T, keep func(T) bool) []T {
	all := slices.Clone(own)
	for _, item := range earlier {
		if !slices.Contains(own, item) && keep(item) {
			all = append(all, item)
		}
	}
	return all
}

// warnOfTheRest names the keys that the earlier policy set, and that p sets otherwise or not at all.
func warnOfTheRest(stored []byte, p *policy.Policy, warn func(string)) {
	if stored == nil {
		warn("the earlier run kept no " + record.PolicyFile + ", so only its path rules and its copy carry over: " + giveAgain)
		return
	}
	now := keysOf(maskedPolicy(p, &redact.Redactor{}))
	before := keysOf(stored)
	maps.DeleteFunc(before, func(key string, value json.RawMessage) bool {
		carried := slices.Contains([]string{"permissions.deny", "permissions.ask", "hooks.redact", "workdir.copy"}, key)
		// What was masked cannot be compared.
		return carried || bytes.Equal(value, now[key]) || now[key] != nil && bytes.Contains(value, []byte(redact.Mask))
	})
	if len(before) > 0 {
		warn(fmt.Sprintf("these settings of the earlier run do not carry over: %.500s: to keep them, %s",
			strings.Join(slices.Sorted(maps.Keys(before)), ", "), giveAgain))
	}
}

// keysOf lists a stored policy's values by names such as "hooks.gate".
func keysOf(stored []byte) map[string]json.RawMessage {
	var compact bytes.Buffer
	var sections map[string]json.RawMessage
	_ = json.Compact(&compact, stored) // it has been read once
	_ = json.Unmarshal(compact.Bytes(), &sections)
	keys := map[string]json.RawMessage{}
	for section, value := range sections {
		var members map[string]json.RawMessage
		if json.Unmarshal(value, &members) != nil {
			keys[section] = value
		}
		for name, member := range members {
			keys[section+"."+name] = member
		}
	}
	return keys
}

// edits returns the patch of a run on a copy.
func (e *Earlier) edits(out string, warn func(string)) (string, error) {
	dir, _ := os.Stat(e.Dir)
	if next, err := os.Stat(out); err == nil && os.SameFile(dir, next) {
		return "", fmt.Errorf("the new run would replace the edits in %s: give it another --out", e.Dir)
	}
	if _, err := os.Stat(filepath.Join(e.Dir, record.BundleFile)); err == nil {
		warn("the earlier run's commits come back as edits: the commits themselves are in " + filepath.Join(e.Dir, record.BundleFile))
	}
	patch, err := filepath.Abs(filepath.Join(e.Dir, record.PatchFile))
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(patch); err == nil && info.Mode().IsRegular() {
		return patch, nil
	}
	if killed, _ := fs.Glob(os.DirFS(e.Dir), "killed-*/"+record.PatchFile); len(killed) == 1 {
		return filepath.Join(filepath.Dir(patch), killed[0]), nil
	}
	return "", fmt.Errorf("%s has no %s with the edits to its copy. If that run was killed, 'sandboxrun verify' writes it; "+
		"to go on without them, give --copy=false", e.Dir, record.PatchFile)
}
