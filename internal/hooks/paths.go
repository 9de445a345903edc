package hooks

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

func patterns(texts []string, workdir string) (list pathrule.List, err error) {
	for _, text := range texts {
		pattern, err := pathrule.Parse(text)
		if err != nil {
			return nil, err
		}
		list = append(list, pattern.OnHost(workdir, os.Getenv("HOME")))
	}
	return list, nil
}

// guardProtected keeps a file tool off the built-in protected paths. No mount
// holds one that does not exist yet, and making it would fail the whole run.
func (h *Hooks) guardProtected(call Call) Ruling {
	file, inside := strings.CutPrefix(path.Clean(within(call.Cwd, call.Path)), pathrule.Workdir+"/")
	if call.Access() != rules.Write || !inside {
		return Ruling{}
	}
	_, protected := h.protected.Match(file)
	_, lifted := h.lifted.Match(file)
	if !protected || lifted {
		return Ruling{}
	}
	return deny(bySandboxrun, fmt.Sprintf("`%s` is protected, since programs on the host would run or obey it. "+
		"Do not write it by other means. If the task needs it, say in your answer that it must be in workdir.unprotect.", file))
}

// ProtectedHint returns the fix for a hook whose words say that it met a read-only path, or "".
func (h *Hooks) ProtectedHint(key, words string) string {
	if !strings.Contains(strings.ToLower(words), "read-only file system") {
		return ""
	}
	for word := range strings.FieldsFuncSeq(words, func(r rune) bool { return strings.ContainsRune(" \t\n'\"`:,‘’", r) }) {
		file := strings.TrimPrefix(path.Clean(word), pathrule.Workdir+"/")
		_, protected := h.protected.Match(file)
		// A shell starts its message with the script's name, which is no file that it wrote.
		if protected && !strings.Contains(words, word+": line ") {
			return fmt.Sprintf("the hook %s cannot write %s, which is protected: add that path to workdir.unprotect", key, file)
		}
	}
	return fmt.Sprintf("the hook %s met a read-only path: if that is a protected one, add it to workdir.unprotect", key)
}

// explainDenial adds the rules and their reasons to the words with which the CLI has denied a command by a path rule.
func (h *Hooks) explainDenial(command, words string) Ruling {
	r := deny(byCLI, words)
	var named []string
	for _, file := range commandFiles(command) {
		for _, tool := range []string{"Read", "Edit"} {
			d := h.rules.Decide(rules.Call{Tool: tool, Path: file, Cwd: path.Join(pathrule.Workdir, h.Policy.Workdir.Cwd)})
			if d.Verdict == rules.Deny && strings.Contains(d.Rule, "(") && !slices.Contains(named, d.Rule) {
				named = append(named, d.Rule)
				r.rule = cmp.Or(r.rule, d.Rule)
				r.Reason += " " + d.Reason
			}
		}
	}
	if len(named) == 0 {
		r.Reason += " " + goOn
	}
	return r
}
