// Package workspace makes a directory of the host fit to be a sandbox's workdir,
// and safe for the host again afterwards.
//
//	Prepare  scan, refuse what cannot be contained, turn path rules into mounts,
//	         give each repository a git directory of the sandbox's own
//	Watch    stop a run that outgrows limits.disk or loses a mount
//	Finish   quarantine what no mount could stop, write the patch, bring commits back
//
// Prepare stores all that Finish needs, so that after a killed runner the next
// start can finish in its place.
package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/disk/layer"
	"github.com/sandboxrun/sandboxrun/internal/wall"
	"github.com/sandboxrun/sandboxrun/internal/workspace/guard"
	"github.com/sandboxrun/sandboxrun/internal/workspace/overlay"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/scripts"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// StandIn is the user and group of a sandbox whose workdir root owns.
const StandIn = wall.StandIn

// ErrSeed is the error for an Options.Seed that does not fit the workdir.
var ErrSeed = errors.New("the earlier run's changes no longer apply to the workdir")

// Options say what to prepare.
type Options struct {
	// Dir is the workdir. With a Base it is not used.
	Dir string
	// RunDir gets the patch and all that is set aside. If it is "", there is no patch.
	RunDir string
	// Exclude holds further directories to keep out of the sandbox, as RunDir is.
	Exclude []string
	// Protect holds programs of the host that are to be read-only if they lie in the workdir.
	Protect []string
	// Hide holds keys of the host, by absolute path, that are to be hidden if they lie in the workdir.
	Hide []string
	// ImageFiles are protected too: the image is built from them, outside the sandbox.
	ImageFiles []string
	Policy     *policy.Policy
	// Base, if set, is copied in place of Dir.
	Base *Base
	// Clean leaves the ignored files out of a new Base.
	Clean bool
	// Cache, if set, adds the set-up's snapshot to Dir.
	Cache *Cache
	// Overlay says that the engine could bind what we mount.
	Overlay bool
	// Ships says that the engine takes a copy of every bind, and never gives HOME back.
	Ships bool
	// Seed is a patch that is applied to the copy first, and counts as this run's change.
	Seed string
	// Sweep, if set, ends what is left of killed runners' sandboxes, before their workdirs are checked.
	// While it fails, they are not.
	Sweep func() error
}

// A Workspace is a workdir that is ready for one sandbox. End it with Finish or Discard.
type Workspace struct {
	state
	// Shipped says that the sandbox works on the engine's machine, so that Root changes only at its end.
	Shipped bool
	// Common lists where the files that other runs also get came from. It needs Options.Ships.
	Common []layer.SharedDir

	home *stateDir
	plan *guard.Plan
	gate *scripts.Baseline
	base *Base
	cwd  string

	overlays overlay.Set
	// overlaid is where the overlay on copyDir is mounted, or "".
	overlaid string
	// parts are the snapshot's.
	parts       tree.Paths
	mountPoints []*disk.Lock
	// setupHome is the HOME that an earlier set-up left, or "".
	setupHome              string
	homeMounted, homeSaved bool

	mounts                []Mount
	anchors               []anchor
	notes                 []string
	warnings              []string
	diskLimit, startUsage int64
	// recovering is set when finishing for a runner that was killed.
	recovering bool
}

// Prepare readies a workdir. It first finishes the work of runners that were killed.
// A mistake in the user's input is a *policy.Error; any other error is a refusal.
func Prepare(ctx context.Context, o Options) (*Workspace, error) {
	if o.Policy == nil {
		o.Policy = &policy.Policy{}
	}
	w := &Workspace{base: o.Base, warnings: finishKilled(ctx, o.Sweep), diskLimit: diskLimit(o.Policy)}
	killed := w.warnings
	var err error
	if w.home, err = newStateDir(); err != nil {
		return nil, withWarnings(err, killed)
	}
	if err := w.prepare(ctx, o); err != nil {
		w.Discard()
		return nil, withWarnings(err, killed)
	}
	return w, nil
}

// withWarnings keeps what was done for a killed run from going unsaid: no later start would know of it.
func withWarnings(err error, warnings []string) error {
	if len(warnings) == 0 {
		return err
	}
	return fmt.Errorf("%w\nwarning: %s", err, strings.Join(warnings, "\nwarning: "))
}

func (w *Workspace) prepare(ctx context.Context, o Options) (err error) {
	w.Copy = o.Policy.Workdir.Copy || o.Base != nil
	w.InBatch = o.Base != nil
	w.Store = tree.Store(w.home.path("earlier"))
	if o.RunDir != "" {
		if w.RunDir, err = filepath.Abs(o.RunDir); err != nil {
			return err
		}
	}
	var s *survey
	if o.Base != nil {
		s, w.Store = o.Base.current()
	} else if s, err = o.Cache.survey(ctx, o, w.Copy); err != nil {
		return err
	}
	w.Dir = s.dir
	w.Repos = s.repos
	w.Before = s.tree
	w.Spec = s.spec(o.Policy)
	w.Birth = birthOf(w.Dir)
	for _, path := range o.Protect {
		rule := guard.Rule{Name: "the built-in protection of sandboxrun and its shim", Builtin: true}
		w.Spec.Rules = append(w.Spec.Rules, s.locate(rule, path)...)
	}
	for _, path := range o.ImageFiles {
		rule := guard.Rule{Name: "the built-in protection of what the image is built from", Builtin: true}
		w.Spec.Rules = append(w.Spec.Rules, s.locate(rule, path)...)
	}
	if w.plan, err = guard.NewPlan(w.Spec, s.tree); err == nil && o.Base == nil {
		err = s.withhold(ctx, w.plan, w.home)
	}
	if err != nil {
		return err
	}
	if err := w.findCwd(o.Policy); err != nil {
		return err
	}
	w.notes = append(w.notes, s.notes...)
	w.warnings = slices.Concat(w.warnings, s.warnings, w.plan.Warnings())
	if err := w.fill(ctx, s, o.Overlay); err != nil {
		return err
	}
	if err := w.makeMounts(ctx); err != nil {
		return err
	}
	if o.Ships {
		w.planShipping(s)
	}
	w.gate = w.gateBaseline(o.Policy)
	if o.Base == nil {
		if err := save(ctx, w.Store, w.Root(), w.Before, w.plan.Held(false)); err != nil {
			return err
		}
	}
	w.startUsage = w.usage(ctx, w.Before)
	if err := w.seed(ctx, o.Seed); err != nil {
		return err
	}
	return w.write(w.home)
}

const copyNote = "The sandbox works on a copy of "

// SaysCopy reports whether the notes of a verification are those of a run on a copy.
func SaysCopy(notes []string) bool {
	return slices.ContainsFunc(notes, func(note string) bool { return strings.HasPrefix(note, copyNote) })
}

// blanks returns what a copy holds only as empty mount points.
func blanks(plan *guard.Plan, s *survey) map[string]bool {
	paths := plan.Held(true)
	for _, r := range s.repos {
		paths[tree.Join(r.Path, ".git")] = true
	}
	maps.Copy(paths, s.brokenGit)
	return paths
}

// inside returns who a workdir's owner is in the sandbox, which is never root.
func inside(owner tree.Owner) tree.Owner {
	if owner.UID == 0 {
		return tree.Owner{UID: StandIn, GID: StandIn}
	}
	return owner
}

func save(ctx context.Context, store tree.Store, dir string, t *tree.Tree, skip map[string]bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return store.Save(ctx, root, t, skip)
}

func (w *Workspace) seed(ctx context.Context, file string) error {
	if file == "" {
		return nil
	}
	if !w.Copy {
		return errors.New("a seed patch needs a copy of the workdir")
	}
	root, err := os.OpenRoot(w.Root())
	if err != nil {
		return err
	}
	defer root.Close()
	_, err = patch.Application{File: file, Judge: w.plan.Judge}.Apply(ctx, root)
	taken := errors.Is(err, patch.ErrApplied) && !w.InBatch // by the user, before resuming
	if err != nil && !taken {
		return fmt.Errorf("%w: %w", ErrSeed, err)
	}
	return nil
}

// Root returns the host's directory to bind at /workspace: the workdir or its copy.
func (w *Workspace) Root() string {
	if w.Copy {
		return w.layers()
	}
	return w.Dir
}

// IsCopy reports whether Root is a copy.
func (w *Workspace) IsCopy() bool { return w.Copy }

// Mounts returns what to mount after Root, parents first.
func (w *Workspace) Mounts() []Mount { return w.mounts }

// Env returns variables for every process of the sandbox.
func (w *Workspace) Env() []string {
	env := w.gitEnv()
	if top := w.Before.Root; top.Child(".husky") != nil || top.Child("package.json") != nil {
		return append(env, "HUSKY=0") // or `npm install` would try to write protected hooks
	}
	return env
}

// Notes returns the facts about the workdir that a verification report should state.
func (w *Workspace) Notes() []string { return w.notes }

// Warnings returns what to tell the user before the run, such as what a killed runner had left.
func (w *Workspace) Warnings() []string { return w.warnings }

// Abandon leaves the run to the next start, which finishes it as it would a killed one.
// It is for when the sandbox may still be alive.
func (w *Workspace) Abandon() {
	w.closeAnchors()
	w.overlays.Close()
	w.releaseMountPoints()
	_ = w.home.Close()
}

// Discard removes all that Prepare made. It is for when nothing ran, and does nothing after Finish.
func (w *Workspace) Discard() {
	w.closeAnchors()
	w.unmount()
	_ = w.home.remove() // the next start tries again
}

// unmount is for when the sandbox has gone. It may be called twice.
func (w *Workspace) unmount() {
	w.overlays.Close()
	w.overlaid = ""
	if w.releaseMountPoints() {
		sweepMountPoints()
	}
}
