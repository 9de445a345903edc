package repo

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// movedAndEdited returns the blobs that are mostly lines of the filtered files which the
// changes remove. A file that is renamed and then edited has neither its filter nor a known id.
func (w *Work) movedAndEdited(ctx context.Context, changes []git.Difference) (moved map[string]bool, err error) {
	removed, err := w.repo.removedLines(changes)
	if err != nil || removed.Empty() {
		return nil, err
	}
	blobs, err := w.scratch.OpenBlobs(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, blobs.Close()) }()
	moved = map[string]bool{}
	for _, change := range changes {
		if !change.IsFile() {
			continue
		}
		content, _, err := blobs.Open(change.ID)
		if err != nil {
			continue // what git lacks does not come back
		}
		text, err := git.ReadText(content)
		if err != nil {
			return nil, err
		}
		moved[change.ID] = removed.MakeUp(text)
	}
	return moved, nil
}

// removedLines reads the working forms of the files that the changes remove.
func (r *Repo) removedLines(changes []git.Difference) (*git.Lines, error) {
	var removed git.Lines
	for _, change := range changes {
		file := r.Filtered[change.Path]
		if change.IsFile() || file.Working == "" || file.Working == file.Stored {
			continue
		}
		form, err := os.Open(filepath.Join(r.Forms, file.Working))
		if err != nil {
			return nil, err
		}
		text, err := git.ReadText(form)
		if err := errors.Join(err, form.Close()); err != nil {
			return nil, err
		}
		removed.Add(text)
	}
	return &removed, nil
}
