package workspace

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// A Base is a snapshot of a workdir, from which any number of runs take their
// copies. Later changes to the workdir do not reach them. It is safe for concurrent use.
type Base struct {
	*snapshot
	setup bool
}

type snapshot struct {
	home  *stateDir
	store tree.Store

	mutex  sync.Mutex
	survey *survey
}

// NewBase takes a snapshot of o.Dir, without what o.Policy hides. Close it after the last run.
func NewBase(ctx context.Context, o Options) (*Base, error) {
	if o.Policy == nil {
		o.Policy = &policy.Policy{}
	}
	s, err := newSurvey(ctx, o, true)
	if err != nil {
		return nil, err
	}
	plan, err := guard.NewPlan(s.spec(o.Policy), s.tree)
	if err != nil {
		return nil, err
	}
	home, err := newStateDir()
	if err != nil {
		return nil, err
	}
	b := &Base{snapshot: &snapshot{home: home, store: tree.Store(home.path("earlier")), survey: s}}
	s.warnings = append(s.warnings, leftOut(plan, s)...)
	s.files = home.path("files")
	s.mounts = nil
	if s.tree, err = tree.Copy(ctx, s.tree, s.dir, s.files, inside(s.tree.Owner), blanks(plan, s)); err == nil {
		err = save(ctx, b.store, s.files, s.tree, plan.Held(true))
	}
	if err == nil {
		err = s.withhold(ctx, plan, home)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// ForSetup returns the Base for a run that installs dependencies. When that run
// finishes without a violation, later runs start from the tree that it left.
func (b *Base) ForSetup() *Base { return &Base{snapshot: b.snapshot, setup: true} }

// HomeFile is a path for the HOME that the set-up leaves, which then goes when the snapshot does.
func (b *Base) HomeFile() string { return b.home.path("home.tar") }

// Close removes the snapshot.
func (b *Base) Close() error { return b.home.remove() }

func (b *Base) current() (*survey, tree.Store) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.survey, b.store
}

// adopt takes over the copy of a finished run. The earlier files stay until
// Close, since another run may be copying them.
func (b *Base) adopt(ctx context.Context, w *Workspace) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	next := *b.survey
	next.files = b.home.path("files-" + w.home.id())
	if err := os.Rename(w.Root(), next.files); err != nil {
		return err
	}
	// The repositories that set-up cloned have been stripped, and are copied like any files.
	t, err := tree.Scan(ctx, next.files, w.scanOptions())
	if err != nil {
		return err
	}
	dropNonces(t)
	t.Inherit(w.Before)
	if err := save(ctx, b.store, next.files, t, w.plan.Held(true)); err != nil {
		return err
	}
	next.tree = t
	b.survey = &next
	return nil
}
