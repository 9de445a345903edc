package repo

import (
	"context"
	"encoding/hex"
	"path"
	"strconv"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// describes reports whether the entry's blob was made from the file as it is now.
func (r *Repo) describes(e entry, n *tree.Node) bool {
	// A file written in the same tick as the index may have changed unseen.
	racy := n.Mtime >= r.IndexTime.UnixNano()
	return n.IsRegular() && !racy && !e.intentToAdd &&
		e.size == n.Size && e.mtime == n.Mtime && e.ctime/1e9 == n.Ctime/1e9
}

// Annotate marks what the index holds in the scan of the work tree, and notes
// the blob of each file that git can give back byte for byte.
func (r *Repo) Annotate(ctx context.Context, top *tree.Node) error {
	top.SetRepository(r.Excludes)
	if err := r.findFiltered(ctx, top); err != nil {
		return err
	}
	var clean []*tree.Node
	var dir *tree.Node
	var dirPath string
	converts := r.convertsByConfig() || len(r.Attributes) > 0
	r.eachEntry(func(e entry) {
		parent, name := path.Split(e.path)
		if dir == nil || parent != dirPath {
			dir = track(top, parent)
			dirPath = parent
		}
		converts = converts || name == attributesName
		if n := dir.Child(name); n != nil {
			n.Tracked = true
			if _, filtered := r.Filtered[e.path]; !filtered && r.describes(e, n) {
				n.Blob = e.id
				clean = append(clean, n)
			}
		}
	})
	if !converts {
		return nil
	}
	return r.dropConverted(ctx, clean)
}

// track marks the directories of a path that ends in a slash, and returns the last.
func track(n *tree.Node, dir string) *tree.Node {
	for name := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		if n = n.Child(name); n != nil {
			n.Tracked = true
		}
	}
	return n
}

func (r *Repo) convertsByConfig() bool {
	return r.UserAttributes != "" || r.Files[infoAttributes] != "" || r.settings.IsTrue("core.autocrlf")
}

// dropConverted forgets the blobs that differ from their files through line
// endings, an encoding or $Id$.
func (r *Repo) dropConverted(ctx context.Context, clean []*tree.Node) error {
	const cheaperToSave = 100
	var ids strings.Builder
	for _, n := range clean {
		ids.WriteString(hex.EncodeToString([]byte(n.Blob)) + "\n")
	}
	var sizes []string
	if len(clean) > cheaperToSave {
		out, err := r.Host().Output(ctx, ids.String(), "cat-file", "--buffer", "--batch-check=%(objectsize)")
		if err != nil {
			return err
		}
		sizes = strings.Split(out, "\n")
	}
	for i, n := range clean {
		if i >= len(sizes) || sizes[i] != strconv.FormatInt(n.Size, 10) {
			n.Blob = ""
		}
	}
	return nil
}
