package hooks

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/claude"
	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/text/jsonedit"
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
func (h *Hooks) guardProtected(in claude.HookInput) ruling {
	if in.Tool == "Bash" || in.Tool == "Monitor" {
		return ruling{}
	}
	_, files := writes(in)
	for _, file := range files {
		file, inside := strings.CutPrefix(path.Clean(within(in.Cwd, file)), pathrule.Workdir+"/")
		_, protected := h.protected.Match(file)
		if _, lifted := h.lifted.Match(file); inside && protected && !lifted {
			return deny(bySandboxrun, fmt.Sprintf("`%s` is protected, since programs on the host would run or obey it. "+
				"Do not write it by other means. If the task needs it, say in your answer that it must be in workdir.unprotect.", file))
		}
	}
	return ruling{}
}

// deniedByCLI words a denial by the CLI. When a path rule makes it deny a
// command, it names neither the rule nor its reason, so this adds them.
func (h *Hooks) deniedByCLI(c call, text string) ruling {
	r := deny(byCLI, text)
	if !claude.CommandDeniedByPath(text) {
		return r
	}
	var named []string
	for _, word := range commandFiles(c.subject) {
		for _, tool := range []string{"Read", "Edit"} {
			input := fmt.Appendf(nil, `{"file_path":%s}`, jsonedit.Quote(word))
			d := h.rules.Decide(rules.Call{Tool: tool, Input: input, Cwd: pathrule.Workdir})
			if d.Verdict == rules.Deny && strings.Contains(d.Rule, "(") && !slices.Contains(named, d.Rule) {
				named, r.rule, r.reason = append(named, d.Rule), cmp.Or(r.rule, d.Rule), r.reason+" "+d.Reason
			}
		}
	}
	if len(named) == 0 {
		r.reason += " " + goOn
	}
	return r
}
