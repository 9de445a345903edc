package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

const (
	// MaxFile is the size of the largest file that a patch can hold.
	MaxFile = 256 << 20
	// MaxSaved is how much one call of Save keeps.
	MaxSaved = 2 << 30
	// A file system can share a file's blocks with the store, instead of
	// copying them, only at an offset that is a multiple of its block size.
	shareAlign = 64 << 10
)

// A Store is the path of a file that holds the earlier content of files that
// git could not give back.
type Store string

// Save adds the files of t that have no other source, except the ignored ones
// and those in skip. Past MaxSaved it leaves out the largest.
func (s Store) Save(ctx context.Context, root *os.Root, t *Tree, skip map[string]bool) (err error) {
	files := unsaved(nil, t.Root, ".", skip)
	if len(files) == 0 {
		return nil
	}
	slices.SortStableFunc(files, func(a, b Change) int { return cmp.Compare(a.Old.Size>>16, b.Old.Size>>16) })
	out, err := os.OpenFile(string(s), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	offset, err := out.Seek(1, io.SeekEnd) // offset 0 means "not saved"
	if err != nil {
		return err
	}
	budget := int64(MaxSaved)
	for _, file := range files {
		n := file.Old
		if budget -= n.Size; budget < 0 || ctx.Err() != nil {
			return ctx.Err()
		}
		if n.Size >= shareAlign {
			if offset, err = out.Seek(offset+shareAlign-offset%shareAlign, io.SeekStart); err != nil {
				return err
			}
		}
		size, err := appendFile(out, root, file.Path, n.Size)
		if errors.Is(err, fs.ErrPermission) || vanished(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("keep the content of %s for the patch: %w", file.Path, err)
		}
		n.Saved = offset
		n.Size = size
		offset += size
	}
	return nil
}

func unsaved(files []Change, dir *Node, path string, skip map[string]bool) []Change {
	for _, n := range dir.Children {
		if n.Ignored || n.Blob != "" || n.Saved != 0 || IsGit(n.Name) {
			continue
		}
		switch below := Join(path, n.Name); {
		case skip[below]:
		case n.IsDir():
			files = unsaved(files, n, below, skip)
		case n.IsRegular() && n.Size > 0 && n.Size <= MaxFile:
			files = append(files, Change{Path: below, Old: n})
		}
	}
	return files
}

func appendFile(out *os.File, root *os.Root, path string, size int64) (int64, error) {
	in, err := Open(root, path)
	if err != nil {
		return 0, err
	}
	defer in.Close()
	return io.Copy(out, io.LimitReader(in, size))
}

// Open returns the saved content of n.
func (s Store) Open(n *Node) (io.ReadCloser, error) {
	file, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, n.Saved, n.Size), file}, nil
}
