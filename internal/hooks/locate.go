package hooks

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/rules"
	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/policy"
)

// scriptDir holds the scripts of sandbox hooks that lie outside the workdir.
const scriptDir = "/.sandboxrun/hooks"

// Script is a file of the host that a hook needs in the sandbox's read-only root.
type Script struct{ Source, Path string }

// Scripts lists the files that must be put in the sandbox.
func (h *Hooks) Scripts() []Script { return h.scripts }

// locateCommands finds the files that hooks and the approver name, which are
// relative to the policy, and refuses a host command that the agent could change.
func (h *Hooks) locateCommands() error {
	p := h.Policy
	env := h.hostEnv()
	approversFile := p.File
	if floors := p.Floors(); len(floors) > 0 {
		approversFile = floors[0].File // which has had to name it
	}
	h.host = h.shellBeside(approversFile, env)
	if err := h.checkHostCommand("permissions.approver", p.Permissions.Approver.Run, h.host); err != nil {
		return err
	}
	for i, hook := range p.Hooks.Custom {
		c := &custom{Hook: hook, key: fmt.Sprintf("hooks.custom[%d]", i), line: hook.Run}
		c.host = h.shellBeside(cmp.Or(hook.Floor(), p.File), env)
		var err error
		if c.matcher, err = rules.Matcher(hook.Matcher); err != nil {
			return &policy.Error{File: p.File, Line: p.Line(c.key), Message: c.key + ": " + err.Error()}
		}
		if hook.Where != policy.OnHost {
			c.line = h.moveInside(c)
		} else if err := h.checkHostCommand(c.key, hook.Run, c.host); err != nil {
			return err
		}
		h.custom = append(h.custom, c)
	}
	return nil
}

// shellBeside returns the shell for the commands of a policy file, or of a policy that is in no file.
func (h *Hooks) shellBeside(file string, env []string) hostShell {
	shell := hostShell{base: h.Workdir, env: env}
	if file != "" {
		shell.base = resolve(filepath.Dir(file))
	}
	if file != "" && !h.writable(shell.base) {
		shell.dir = shell.base
	}
	return shell
}

// writable reports whether the agent can change what a path of the host leads
// to: it lies in the workdir, or the way to it passes through there.
func (h *Hooks) writable(name string) bool {
	if h.Policy.Workdir.Copy {
		return false
	}
	for ; name != filepath.Dir(name); name = filepath.Dir(name) {
		if _, inside := h.inWorkdir(resolve(name)); inside {
			return true
		}
	}
	return false
}

func (h *Hooks) inWorkdir(name string) (relative string, inside bool) {
	relative, err := filepath.Rel(resolve(h.Workdir), name)
	return relative, err == nil && filepath.IsLocal(relative)
}

func resolve(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return name
}

// hostEnv drops the places in the workdir, such as .venv/bin, from the paths in
// which shells and interpreters look for code.
func (h *Hooks) hostEnv() []string {
	env := os.Environ()
	for i, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); strings.HasSuffix(name, "PATH") || name == "PERL5LIB" {
			dirs := slices.DeleteFunc(filepath.SplitList(value), func(dir string) bool {
				return filepath.IsAbs(dir) && h.writable(filepath.Clean(dir))
			})
			env[i] = name + "=" + strings.Join(dirs, string(filepath.ListSeparator))
		}
	}
	return slices.DeleteFunc(env, func(variable string) bool {
		return strings.HasPrefix(variable, "OLDPWD=") || strings.HasPrefix(variable, "CLAUDE_PROJECT_DIR=")
	})
}

func (h *Hooks) checkHostCommand(key, line string, shell hostShell) error {
	if line != "" && shell.dir == "" && h.writable(os.TempDir()) {
		return &policy.Error{
			File: h.Policy.File, Line: h.Policy.Line(key),
			Message: fmt.Sprintf("%s would run on the host under %s, where the agent can write", key, os.TempDir()),
			Fix:     "move TMPDIR or the policy out of the workdir, or use --copy",
		}
	}
	for _, name := range rules.Scan(line, rules.Shell{Env: shell.env}).Mentions() {
		if !filepath.IsAbs(name) {
			// From the policy's directory a name may lead to a directory, or to a file
			// that the agent has yet to make. From an empty one it leads nowhere.
			name = filepath.Join(shell.base, name)
			if shell.dir == "" && !isFile(name) {
				continue
			}
		}
		if h.writable(filepath.Clean(name)) {
			return &policy.Error{
				File: h.Policy.File, Line: h.Policy.Line(key),
				Message: fmt.Sprintf("%s runs on the host and names %s, which is in the workdir, where the agent can write", key, name),
				Fix:     "move it out of the workdir, or use --copy",
			}
		}
	}
	return nil
}

// moveInside rewrites each argument that names a file beside the policy to the
// path of that file in the sandbox.
func (h *Hooks) moveInside(c *custom) string {
	line := c.Run
	base := c.host.base
	dir := scriptDir
	if c.Floor() != "" {
		dir = fmt.Sprintf("%s-%.4x", scriptDir, sha256.Sum256([]byte(c.Floor()))) // where no script of the run's can replace it
	}
	if base == resolve(h.Workdir) && h.Policy.Workdir.Cwd == "" {
		return line // the hook runs there
	}
	for _, w := range slices.Backward(rules.Scan(line, rules.Shell{}).Operands) {
		source := filepath.Join(base, w.Text)
		if filepath.IsAbs(w.Text) || !isFile(source) || c.Floor() == "" && h.isHidden(w.Text) {
			continue
		}
		relative, inside := h.inWorkdir(source)
		target := path.Join(pathrule.Workdir, relative)
		if inside && w.Program && !strings.Contains(w.Text, "/") {
			continue // to the shell it is a name in PATH, and so it is not protected as a script
		}
		if !inside {
			target = path.Join(dir, path.Clean("/"+w.Text))
			if script := (Script{source, target}); !slices.Contains(h.scripts, script) {
				h.scripts = append(h.scripts, script)
			}
		}
		if quoted, err := syntax.Quote(target, syntax.LangBash); err == nil {
			line = line[:w.Start] + quoted + line[w.End:]
		}
	}
	return line
}

// isHidden reports whether a Read rule covers a name. A hook that names it looks
// out for it, and a copy would hand the agent the secrets beside the policy.
func (h *Hooks) isHidden(name string) bool {
	d := h.rules.Decide(rules.Call{Tool: "Read", Path: name})
	return d.Verdict == rules.Deny && d.Rule != "Read" && !strings.HasPrefix(name, "./")
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}
