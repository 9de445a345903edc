package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/tarball"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// A Base is a copy of a workdir, from which any number of runs take theirs.
// Later changes to the workdir do not reach them. It is safe for concurrent use.
type Base struct {
	*baseFiles
	setup bool
}

type baseFiles struct {
	home  *stateDir
	store tree.Store
	// use keeps the survey's snapshot, if it has one.
	use *disk.Lock
	// first is the survey before any set-up.
	first *survey
	plan  *guard.Plan

	// turn is held while a set-up runs.
	turn sync.Mutex

	mutex  sync.Mutex
	survey *survey
	// changed holds what the set-up changed outside the ignored files.
	changed []string
	derived *Base
}

// NewBase copies o.Dir, without what o.Policy hides. Close it after the last run.
func NewBase(ctx context.Context, o Options) (*Base, error) {
	if o.Policy == nil {
		o.Policy = &policy.Policy{}
	}
	s, err := o.Cache.survey(ctx, o, true)
	if err != nil {
		return nil, err
	}
	return s.makeBase(ctx, o.Policy, o.Clean)
}

// makeBase uses s up. If clean, the Base has no ignored file but the snapshot's.
func (s *survey) makeBase(ctx context.Context, p *policy.Policy, clean bool) (*Base, error) {
	s.dropUncopied()
	plan, err := guard.NewPlan(s.spec(p), s.tree)
	if err != nil {
		return nil, err
	}
	home, err := newStateDir()
	if err != nil {
		return nil, err
	}
	// An ignored file may be hidden, and have versions in the history, so this comes first.
	if err := s.withhold(ctx, plan, home); err != nil {
		return nil, errors.Join(err, home.remove())
	}
	s.warnings = append(s.warnings, leftOut(plan, s)...)
	s.mounts = nil
	return s.copyToBase(ctx, plan, home, clean)
}

func (s *survey) copyToBase(ctx context.Context, plan *guard.Plan, home *stateDir, clean bool) (_ *Base, err error) {
	s = new(*s)
	b := &Base{baseFiles: &baseFiles{home: home, store: tree.Store(home.path("earlier")), first: s, plan: plan, survey: s}}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	if clean {
		s.leaveOut(s.tree.IgnoredParts())
		s.warnings = nil // the run that wants it has been told
	}
	from := s.files
	s.files = home.path("files")
	if s.tree, err = tree.Copy(ctx, s.ownTree(), from, s.files, inside(s.tree.Owner), blanks(plan, s)); err != nil {
		return nil, err
	}
	if err := save(ctx, b.store, s.files, s.tree, plan.Held(true)); err != nil {
		return nil, err
	}
	if s.snapshot != nil {
		s.tree = s.tree.Over(s.snapshot.Tree)
		b.use, err = s.snapshot.Hold(ctx)
	}
	return b, err
}

// leaveOut takes paths out of the survey, with the repositories in them.
func (s *survey) leaveOut(names []string) {
	paths := tree.NewPaths(names)
	s.tree = s.tree.Without(paths)
	s.repos = slices.DeleteFunc(slices.Clone(s.repos), func(r *repo.Repo) bool { return paths.Covers(r.Path) })
}

// Clean returns the Base as it was before its set-up, less the ignored files. It is made once, and goes with b.
func (b *Base) Clean(ctx context.Context) (*Base, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.derived != nil {
		return b.derived, nil
	}
	home, err := newStateDir()
	if err == nil {
		b.derived, err = b.first.copyToBase(ctx, b.plan, home, true)
	}
	return b.derived, err
}

// SetUp calls run, unless the Base has a set-up's result already. run starts a sandbox on the Base that it is
// given, and calls SaveHome. If that sandbox ends with no violation, later runs start from what it left.
func (b *Base) SetUp(run func(*Base) error) error {
	b.turn.Lock()
	defer b.turn.Unlock()
	if s, _ := b.current(); s.home != "" {
		return nil
	}
	return run(&Base{baseFiles: b.baseFiles, setup: true})
}

// SaveHome stores an archive of the HOME that the set-up left.
func (w *Workspace) SaveHome(archive io.Reader) error {
	dir := w.home.path("saved-home")
	if err := makeDir(dir, 0o700, w.Before.Owner); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	options := tarball.Options{MaxBytes: w.diskLimit}
	if owner := w.Before.Owner; owner.IsOther() {
		options.Owner = (*tarball.Owner)(&owner)
	}
	err = tarball.Unpack(archive, root, options)
	if errors.Is(err, tarball.ErrTooLarge) {
		return errors.New("it is larger than limits.disk")
	}
	if err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(archive, 1<<20)) // its writer's error comes last
	}
	w.homeSaved = err == nil
	return err
}

func makeDir(dir string, mode os.FileMode, owner tree.Owner) error {
	return errors.Join(os.Mkdir(dir, mode), os.Chmod(dir, mode), owner.GiveAll(dir))
}

// Close removes the Base.
func (b *Base) Close() (err error) {
	if b.derived != nil {
		err = b.derived.Close()
	}
	return errors.Join(err, b.use.Close(), b.home.remove())
}

func (b *Base) current() (*survey, tree.Store) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.survey, b.store
}

// finishSetup hands a set-up's files to its Base. Its patch and its commits are no results.
func (e *ending) finishSetup(ctx context.Context) error {
	err := errors.Join(e.repairGit(ctx), e.makeSafe(ctx))
	if err != nil || len(e.Violations) > 0 || !e.homeSaved {
		return err
	}
	warnings := e.Outcome.Warnings
	e.RunDir = e.home.path("results")
	if err := e.writePatch(ctx); err != nil {
		return err
	}
	e.Outcome.Warnings = warnings
	return e.base.adopt(ctx, e)
}

// adopt takes over the copy and the HOME of a finished set-up. The earlier files stay until Close.
func (b *Base) adopt(ctx context.Context, e *ending) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	next := *b.survey
	next.files = b.home.path("files-" + e.home.id())
	next.home = b.home.path("home-" + e.home.id())
	for dir, n := range e.after.Root.Below(".") {
		if n.Special() != "" {
			_ = tree.Remove(e.root, tree.Join(dir, n.Name)) // with its process gone, it is only litter
		}
	}
	if err := errors.Join(os.Rename(e.Root(), next.files), os.Rename(e.home.path("saved-home"), next.home)); err != nil {
		return err
	}
	// The repositories that set-up cloned have been stripped, and are copied like any files.
	t, err := tree.Scan(ctx, next.files, e.scanOptions())
	if err != nil {
		return err
	}
	dropNonces(t)
	t.Inherit(e.Before)
	if err := save(ctx, b.store, next.files, t, e.plan.Held(true)); err != nil {
		return err
	}
	next.tree = t
	b.survey = &next
	b.changed = e.Changed
	return nil
}
