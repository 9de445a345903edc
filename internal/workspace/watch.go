package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
	"github.com/sandboxrun/sandboxrun/policy"
)

// An anchor is a file or directory of the host that has a mount on it in the
// sandbox. When the host deletes it, or renames another over it, the kernel
// drops that mount.
type anchor struct {
	name, rule string
	info       fs.FileInfo
	// While the file is open, no other can get its inode number.
	file *os.File
}

func (w *Workspace) openAnchors(mounts layout) error {
	if w.Copy {
		return nil // nothing on the host touches a copy
	}
	for _, name := range slices.Sorted(maps.Keys(mounts)) {
		if w.parts.Covers(filepath.Dir(name)) {
			continue // it is the snapshot's
		}
		path := filepath.Join(w.Dir, name)
		info, err := os.Lstat(path)
		if err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("%s changed while the sandbox was being prepared: try again", name)
		}
		a := anchor{name: name, rule: mounts[name].Rule, info: info}
		if info.IsDir() || info.Mode().IsRegular() {
			a.file, _ = os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0) // it need not be readable
		}
		w.anchors = append(w.anchors, a)
	}
	return nil
}

func (w *Workspace) closeAnchors() {
	for _, a := range w.anchors {
		a.file.Close()
	}
}

func (w *Workspace) isLost(a anchor) bool {
	info, err := os.Lstat(filepath.Join(w.Dir, a.name))
	return err != nil || !os.SameFile(info, a.info)
}

func (w *Workspace) lostMounts() []error {
	var lost []error
	for _, a := range w.anchors {
		if w.isLost(a) {
			lost = append(lost, fmt.Errorf("%s was replaced or removed on the host during the run, which lifts its mount (%s): "+
				"check it, and use --copy if you work in the directory meanwhile", a.name, a.rule))
		}
	}
	return lost
}

func diskLimit(p *policy.Policy) int64 {
	defaults, _ := policy.Limits{}.Fit(1, units.GiB) // the defaults fit any machine
	return p.Limits.Over(defaults).Disk
}

// OverLimit returns the error for a workdir that has grown past limits.disk, or nil.
func OverLimit(growth, limit int64) error {
	if growth > limit {
		return fmt.Errorf("the workdir grew by %s, past limits.disk of %s: raise that limit in the policy",
			units.BytesSize(float64(growth)), units.BytesSize(float64(limit)))
	}
	return nil
}

func (w *Workspace) scanOptions() tree.ScanOptions {
	skip := w.plan.Held(true)
	for _, r := range w.Repos {
		skip[tree.Join(r.Path, ".git")] = true
	}
	return tree.ScanOptions{Skip: skip, Force: true, IntoGit: true}
}

// usage returns the space that a scan of the workdir and the sandbox's git directories take.
func (w *Workspace) usage(ctx context.Context, workdir *tree.Tree) int64 {
	total := workdir.Root.Usage(w.plan.Held(true))
	for i := range w.Repos {
		if t, err := tree.Scan(ctx, w.privateDir(i), tree.ScanOptions{Force: true, IntoGit: true}); err == nil {
			total += t.Root.Usage(nil)
		}
	}
	return total
}

// used returns how full the file systems that the sandbox writes to are.
func (w *Workspace) used() int64 {
	var total int64
	for _, dir := range []string{w.Root(), w.home.path(".")} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil {
			total += int64(stat.Blocks-stat.Bfree) * int64(stat.Bsize) //nolint:gosec,unconvert // The types differ between systems.
		}
	}
	return total
}

// Watch blocks until ctx is cancelled, and then returns nil, or until the run must stop, and returns why.
func (w *Workspace) Watch(ctx context.Context) error {
	const tick = 20 * time.Millisecond
	// A scan is costly and statfs(2) is not. So scans are rare, unless the file
	// system has filled up by enough to put the workdir over the limit.
	headroom := w.diskLimit
	used := w.used()
	scanned := time.Now()
	var cost time.Duration
	for pause := tick; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		start := time.Now()
		if lost := w.lostMounts(); len(lost) > 0 {
			return lost[0]
		}
		pause = max(tick, 20*time.Since(start))
		idle := time.Since(scanned)
		if idle < max(2*time.Second, 30*cost) && (idle < cost || w.used()-used <= headroom) {
			continue
		}
		used = w.used()
		now, err := w.scanRoot(ctx)
		if errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			return fmt.Errorf("limits.disk cannot be checked: %w", err)
		}
		growth := w.usage(ctx, now) - w.startUsage
		if err := OverLimit(growth, w.diskLimit); err != nil {
			return err
		}
		headroom = w.diskLimit - growth
		scanned = time.Now()
		cost = time.Since(start)
	}
}
