package workspace

import (
	"fmt"
	"path"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// maxCwd keeps the name that the CLI derives from a directory short of the length at which it adds a hash.
const maxCwd = 180

// Cwd returns where the sandbox's processes start, as its path there with no link in it.
func (w *Workspace) Cwd() string { return path.Join(pathrule.Workdir, w.cwd) }

// findCwd resolves workdir.cwd in the scan.
func (w *Workspace) findCwd(p *policy.Policy) error {
	if p.Workdir.Cwd == "" {
		return nil
	}
	target, _, inside := guard.Resolve(w.Before, w.Dir, path.Join(w.Dir, p.Workdir.Cwd))
	var problem string
	switch {
	case !inside:
		problem = "leads out of the workdir through a link"
	case isHidden(target, w.plan.Held(true)):
		problem = "is hidden from the sandbox"
	case !w.Before.Root.Find(target).IsDir():
		problem = "is not a directory in " + w.Dir
	case len(target) > maxCwd:
		problem = fmt.Sprintf("is longer than %d bytes", maxCwd)
	default:
		w.cwd = target
		return nil
	}
	mistake := &policy.Error{
		Line: p.Line("workdir.cwd"), Message: fmt.Sprintf("workdir.cwd: %s %s", p.Workdir.Cwd, problem),
		Fix: "name a directory that the sandbox sees, from the workdir's top",
	}
	if mistake.Line > 0 {
		mistake.File = p.File
	}
	return mistake
}

func isHidden(name string, hidden map[string]bool) bool {
	for ; name != "."; name = path.Dir(name) {
		if hidden[name] || tree.IsGit(path.Base(name)) {
			return true
		}
	}
	return false
}

// startDir returns the host's path of the directory in which a policy's commands start.
func startDir(t *tree.Tree, workdir string, p *policy.Policy) string {
	target, _, _ := guard.Resolve(t, workdir, path.Join(workdir, p.Workdir.Cwd)) // findCwd refuses one that leads out
	return path.Join(workdir, target)
}
