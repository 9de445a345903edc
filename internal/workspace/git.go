package workspace

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// traceFile is where git in the sandbox logs its commands and errors, in the first repository's git directory.
const traceFile = "trace"

// gitDirInside returns the path of the i-th repository's git directory in the sandbox.
func (w *Workspace) gitDirInside(i int) string {
	if w.Repos[i].GitFile {
		return outside + filepath.Base(w.privateDir(i))
	}
	return path.Join(pathrule.Workdir, w.Repos[i].Path, ".git")
}

// completeView tells view where the i-th repository's git directory and working forms are, and mounts the latter.
func (w *Workspace) completeView(i int, view *repo.View) {
	r := w.Repos[i]
	view.GitDir = w.gitDirInside(i)
	if r.Signs {
		w.notes = append(w.notes, fmt.Sprintf(
			"Git signs in %s, but no key enters the sandbox: commits and tags made there are unsigned.", filepath.Join(w.Dir, r.Path)))
	}
	if r.Forms != "" && !r.HasFormOf(view.Hidden) {
		view.Forms = fmt.Sprintf("%sforms-%d", outside, i)
		w.mounts = append(w.mounts, Mount{Source: r.Forms, Target: view.Forms, Kind: ReadOnly, Rule: "the files that git filters"})
	}
}

// gitEnv returns git's variables in the sandbox.
func (w *Workspace) gitEnv() []string {
	// Git's last resort, for a repository that the sandbox makes or clones. Any setting outranks it.
	env := []string{"EMAIL=" + repo.StandInEmail}
	if len(w.Repos) > 0 && len(w.plan.Holds) > 0 {
		env = append(env, "GIT_TRACE2="+path.Join(w.gitDirInside(0), traceFile))
	}
	// An image's own Git LFS is set up there, in a way that outranks the repository's settings.
	if slices.ContainsFunc(w.Repos, func(r *repo.Repo) bool { return r.Forms != "" }) {
		env = append(env, "GIT_CONFIG_NOSYSTEM=1")
	}
	return env
}

// repairGit mends what git in the sandbox left in the work tree that would not work on the host.
func (e *ending) repairGit(ctx context.Context) error {
	err := errors.Join(e.restoreWorkingForms(ctx), e.moveSubmodules(ctx))
	if !e.repaired {
		return err
	}
	after, scanErr := e.scanRoot(ctx)
	if scanErr == nil {
		e.after = after.Without(e.mountedParts())
	}
	return errors.Join(err, scanErr)
}

// stoppedAtMount matches the line of the trace for a file that git could not replace because a rule holds it.
var stoppedAtMount = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(
		`^\S+ \S+ +error ((unable to (unlink|create)|cannot create).{1,300}(Read-only file system|esource busy))$`)
})

// warnOfStoppedGit says if git met a protected file. It goes on with the other files, and only then gives up.
func (e *ending) warnOfStoppedGit() {
	const maxTrace = 256 << 20
	if len(e.Repos) == 0 || len(e.Changed) == 0 {
		return
	}
	root, err := os.OpenRoot(e.privateDir(0))
	if err != nil {
		return // returnCommits reports it
	}
	defer root.Close()
	trace, err := tree.Open(root, traceFile)
	if err != nil {
		return // git never ran
	}
	defer trace.Close()
	lines := bufio.NewScanner(io.LimitReader(trace, maxTrace))
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		if match := stoppedAtMount().FindSubmatch(lines.Bytes()); match != nil {
			e.warn("git in the sandbox met a protected file (%s), and may have left its command half done. "+
				"Check these files, which the run changed: %s", match[1], repo.List(e.Changed))
			return
		}
	}
}
