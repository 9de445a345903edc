package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandboxrun/sandboxrun/internal/wall/evidence"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/snapshot"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	maxEntries = 2_000_000
	maxRepos   = 500
)

// A survey is all that we learn of a workdir before a run.
type survey struct {
	// dir is the workdir. files is where the files of tree are: dir, or a Base's copy.
	dir, files string
	tree       *tree.Tree
	repos      []*repo.Repo
	// brokenGit holds the entries named .git that give the sandbox no repository.
	brokenGit map[string]bool
	exposures []repo.Exposure
	// excluded are our own directories in the workdir, and mounts are those of the host.
	excluded, mounts []string
	// keys are those of Options.Hide.
	keys            []string
	notes, warnings []string
	// recovered are those of the warnings that no later survey will have.
	recovered []string

	// snapshot, if set, holds parts of tree.
	snapshot *snapshot.Snapshot
	parts    tree.Paths
	// home is the HOME that the set-up left, or "" before any.
	home string
}

func newSurvey(ctx context.Context, o Options, forCopy bool) (*survey, error) {
	dir, err := resolveWorkdir(o.Dir)
	if err != nil {
		return nil, err
	}
	s := &survey{dir: dir, files: dir, keys: o.Hide}
	if err := recoverApply(ctx, dir, func(line string) { s.warnings = append(s.warnings, line) }); err != nil {
		return nil, err
	}
	s.recovered = s.warnings
	if s.excluded, err = ownDirs(dir, append([]string{o.RunDir}, o.Exclude...)); err != nil {
		return nil, err
	}
	if s.mounts, err = mountsBelow(dir); err != nil {
		return nil, err
	}
	if len(s.mounts) > 0 && !forCopy {
		return nil, fmt.Errorf("%s is another mount, which would come into the sandbox with the workdir: "+
			"unmount it, or use --copy, which leaves it out", filepath.Join(dir, s.mounts[0]))
	}
	if err := s.look(ctx); err != nil {
		return nil, err
	}
	dropNonces(s.tree)
	if forCopy {
		s.dropUncopied()
	}
	return s, nil
}

// look scans the tree, and loads each repository in it.
func (s *survey) look(ctx context.Context) error {
	// The repository at the top is known without a scan, so git runs beside it.
	top, topErr := repo.Locate(s.dir, ".")
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if topErr != nil {
			return s.lookAbove(groupCtx)
		}
		if err := top.Load(groupCtx); err != nil {
			return fmt.Errorf("the repository at %s cannot be read: %w", s.dir, err)
		}
		return nil
	})
	var scanned *tree.Tree
	group.Go(func() (err error) {
		skip := map[string]bool{}
		for _, name := range slices.Concat(s.excluded, s.mounts) {
			skip[name] = true
		}
		scanned, err = tree.Scan(groupCtx, s.dir, tree.ScanOptions{Skip: skip, MaxEntries: maxEntries})
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if s.tree != nil {
		scanned.Above = s.tree.Above
	}
	s.tree = scanned
	s.brokenGit = map[string]bool{}
	if s.tree.Root.IsGitDir() {
		return fmt.Errorf("%s is a git directory: choose a work tree", s.dir)
	}
	if topErr == nil {
		s.repos = append(s.repos, top)
	}
	if err := s.loadNested(ctx); err != nil {
		return err
	}
	for _, r := range s.repos {
		s.exposures = append(s.exposures, r.Exposure(s.dir))
		if r.Rebasing() {
			s.warnings = append(s.warnings, r.Label()+"a rebase is in progress: the sandbox can resolve and stage its conflicts, "+
				"but `git rebase --continue` works only on the host")
		}
		if err := r.Annotate(ctx, s.tree.Root.Find(r.Path)); err != nil {
			return err
		}
	}
	s.tree.MarkIgnored()
	return nil
}

// loadNested loads the repositories that look has not, parents first.
func (s *survey) loadNested(ctx context.Context) error {
	var paths []string
	for dir, n := range s.tree.Root.Below(".") {
		if tree.IsGit(n.Name) && (dir != "." || n.Name != ".git" || len(s.repos) == 0) {
			paths = append(paths, tree.Join(dir, n.Name))
		}
	}
	if len(paths) > maxRepos {
		return fmt.Errorf("%s holds more than %d repositories: choose one of them as the workdir", s.dir, maxRepos)
	}
	slices.SortStableFunc(paths, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
	repos := make([]*repo.Repo, len(paths))
	failures := make([]error, len(paths))
	var group errgroup.Group
	group.SetLimit(4)
	for i, path := range paths {
		group.Go(func() error {
			if filepath.Base(path) != ".git" {
				failures[i] = errors.New("its name is not spelled as git's")
			} else if repos[i], failures[i] = repo.Locate(s.dir, filepath.Dir(path)); failures[i] == nil {
				failures[i] = repos[i].Load(ctx)
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, path := range paths {
		if failures[i] == nil {
			s.repos = append(s.repos, repos[i])
			continue
		}
		s.brokenGit[path] = true
		s.warnings = append(s.warnings, fmt.Sprintf("%s is hidden, and git will not work there: %v", path, failures[i]))
	}
	return nil
}

// lookAbove handles a workdir that is not the top of a repository. One that
// encloses it stays out of the sandbox, but its ignore rules and hooks count.
func (s *survey) lookAbove(ctx context.Context) error {
	var above []tree.Ancestor
	for dir := s.dir; dir != "/"; {
		name := filepath.Base(dir)
		dir = filepath.Dir(dir)
		rules, _ := os.ReadFile(filepath.Join(dir, ".gitignore")) // most directories have none
		above = slices.Insert(above, 0, tree.Ancestor{Name: name, Rules: string(rules)})
		outer, err := repo.Locate(dir, ".")
		if err != nil || outer.LoadConfig(ctx) != nil {
			continue
		}
		above[0].Rules = outer.Excludes + above[0].Rules
		s.tree = &tree.Tree{Above: above}
		s.exposures = append(s.exposures, outer.Exposure(dir))
		below, _ := guard.Within(dir, s.dir)
		s.warnings = append(s.warnings, fmt.Sprintf(
			"the workdir is a subdirectory of the repository at %s, so it is treated as a plain folder: "+
				"the rest of the repository stays out, and git does not work inside. To have both and start here, give -C %s --cwd %s",
			dir, quote(dir), quote(below)))
		s.notes = append(s.notes, "The workdir is a plain folder to the sandbox: the repository around it stays out.")
		return nil
	}
	exposure, err := repo.UserExposure(ctx, s.dir)
	s.exposures = append(s.exposures, exposure)
	return err
}

// withhold takes the files that path rules hide out of the history, and the working forms, that the sandbox gets.
func (s *survey) withhold(ctx context.Context, plan *guard.Plan, home *stateDir) error {
	hidden := map[*repo.Repo][]string{}
	for _, hold := range plan.Holds {
		secret := hold.Rule.Hide && hold.Rule.Pattern != "" || hold.Rule.Name == keyRule
		if r := repoOf(s.repos, hold.Path); r != nil && secret && !s.parts.Covers(hold.Path) {
			hidden[r] = append(hidden[r], strings.TrimPrefix(hold.Path, r.Path+"/"))
		}
	}
	// Worktrees share their objects, so what one hides, none may show.
	versions := map[string][]string{}
	for _, r := range s.repos {
		ids, err := r.Versions(ctx, filepath.Join(s.dir, r.Path), s.tree.Root.Find(r.Path), hidden[r])
		if err != nil {
			return fmt.Errorf("%ssearch the history for hidden files: %w", r.Label(), err)
		}
		for _, objects := range r.Objects {
			versions[objects] = append(versions[objects], ids...)
		}
	}
	for i, r := range s.repos {
		secret := map[string]bool{}
		for _, objects := range r.Objects {
			for _, id := range versions[objects] {
				secret[id] = true
			}
		}
		dir := home.path(fmt.Sprintf("objects-%d", i))
		err := r.Withhold(ctx, dir, hidden[r], secret)
		if err == nil && r.Withheld != nil {
			s.notes = append(s.notes, fmt.Sprintf(
				"The history of %s holds hidden files: the sandbox gets a copy in which they are empty.", filepath.Join(s.dir, r.Path)))
			err = inside(s.tree.Owner).GiveAll(dir)
		}
		if err != nil {
			return fmt.Errorf("%skeep hidden files out of the history: %w", r.Label(), err)
		}
	}
	return s.saveWorkingForms(ctx, plan, home)
}

// dropUncopied takes our own directories out of the scan, so that a copy has no trace of them.
func (s *survey) dropUncopied() {
	for _, name := range s.excluded {
		s.tree.Root.Find(filepath.Dir(name)).Drop(func(n *tree.Node) bool { return n.Name == filepath.Base(name) })
	}
	s.excluded = nil
}

// dropNonces takes out of a scan the files by which a starting sandbox's view of the workdir is recognised.
func dropNonces(t *tree.Tree) {
	const maxSize = 256
	t.Root.Drop(func(n *tree.Node) bool {
		id, ok := strings.CutPrefix(n.Name, evidence.NoncePrefix)
		return ok && !strings.Contains(id, ".") && (n.IsRegular() && n.Size <= maxSize || n.IsDir() && len(n.Children) == 0)
	})
}

func leftOut(plan *guard.Plan, s *survey) []string {
	var warnings []string
	for _, name := range plan.Special {
		warnings = append(warnings, fmt.Sprintf("the %s %s is left out of the copy", s.tree.Root.Find(name).Special(), name))
	}
	for _, name := range s.mounts {
		warnings = append(warnings, fmt.Sprintf("%s is another mount, and is empty in the copy", name))
	}
	return warnings
}
