package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandboxrun/sandboxrun/internal/record"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/patch"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// omittedDir holds what would be lost with a change that the patch cannot hold.
const omittedDir = "omitted"

func (e *ending) writePatch(ctx context.Context) error {
	held := e.plan.Held(false)
	if e.recovering && !e.Copy && e.home.has(safeMark) {
		// Protected paths that have come since are the user's, and apply would refuse a patch that holds one.
		for _, breach := range e.plan.Check(e.after).Breaches {
			e.forget(breach.Path)
		}
	}
	touched := tree.Diff(e.Before, e.after, held)
	if e.RunDir == "" || e.recovering && len(touched) == 0 {
		return nil
	}
	file, err := e.result(record.PatchFile)
	if err != nil {
		return err
	}
	writer := patch.Writer{
		Root: e.root, Store: e.Store, Scratch: e.home.path("patch"), File: file, Pack: filepath.Join(e.RunDir, record.PackFile),
		Objects: func(name string) git.Dir { return repoOf(e.Repos, name).Host() },
		Describe: func(result patch.Result) error {
			return e.writeOrigin(result, patch.Modes(e.Before.Root, e.after.Root, touched, held))
		},
	}
	// An earlier attempt may have left these.
	for _, stale := range []string{writer.Pack, writer.Scratch, filepath.Join(e.RunDir, record.OriginFile)} {
		if err := os.RemoveAll(stale); err != nil {
			return err
		}
	}
	result, err := writer.Write(ctx, touched)
	e.Changed = result.Changed
	if err != nil {
		return fmt.Errorf("write %s: %w", record.PatchFile, err)
	}
	// In a subdirectory, git takes a patch's paths from the repository's top, and skips those outside in silence.
	if e.Copy && !e.InBatch && len(e.Before.Above) > 0 && len(result.Held) > 0 {
		e.warn("in a subdirectory of a repository `git apply` would skip this patch: take it with `sandboxrun apply -C %s %s`",
			quote(e.Dir), quote(e.RunDir))
	}
	var errs []error
	for _, omitted := range result.Omitted {
		errs = append(errs, e.keepOmitted(omitted))
	}
	return errors.Join(errs...)
}

func quote(path string) string {
	quoted, _ := syntax.Quote(path, syntax.LangBash) // it fails only on a NUL, which no path has
	return quoted
}

func (e *ending) writeOrigin(result patch.Result, modes []patch.Mode) error {
	o := e.newOrigin()
	o.Modes = modes
	for _, omitted := range result.Omitted {
		o.Omitted = append(o.Omitted, omitted.Path)
	}
	if !e.Copy {
		e.noteLosses(&o, result)
	}
	if len(result.Changed)+len(modes)+o.DeletedIgnored == 0 {
		return nil
	}
	return o.write(e.RunDir)
}

// keepOmitted saves the version that is about to go: a copy's new file, or the earlier content of the user's own.
func (e *ending) keepOmitted(o patch.Omission) (err error) {
	var to, kept string
	switch {
	case e.Copy && o.New != nil:
		to, err = e.keep(omittedDir, o.Path, o.New)
		kept = "; it is kept as " + to
	case !e.Copy && o.Old != nil && o.Old.Saved != 0:
		to, err = e.keepEarlier(o.Path, o.Old)
		kept = "; its earlier content is kept as " + to
	}
	if err != nil {
		kept = ""
	}
	e.warn("%s is not in the patch: %s%s", o.Path, o.Reason, kept)
	if errors.Is(err, errHoles) {
		return nil // no later attempt would do better
	}
	return err
}

func (e *ending) keepEarlier(name string, old *tree.Node) (string, error) {
	dir, err := e.keptDir(omittedDir)
	if err != nil {
		return "", err
	}
	content, err := e.Store.Open(old)
	if err != nil {
		return "", err
	}
	defer content.Close()
	to := filepath.Join(dir, inert(name, old))
	return to, writeNew(to, content)
}
