package repo

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/disk"
	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

const (
	attributesName = ".gitattributes"
	infoAttributes = "info/attributes"
	// maxAttributes is the size of all the attribute files of one tree.
	maxAttributes = 16 << 20
)

var errAttributesSize = fmt.Errorf("the %s files have more than %d MiB in all", attributesName, maxAttributes>>20)

// Attributes are the .gitattributes files of a work tree or a commit, by path.
type Attributes map[string]string

// ReadAttributes reads the attribute files of the work tree at dir, of which top is the scan.
func ReadAttributes(dir string, top *tree.Node) (Attributes, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	found := Attributes{}
	budget := int64(maxAttributes)
	for parent, n := range top.Below(".") {
		if n.Name != attributesName || !n.IsRegular() {
			continue
		}
		budget -= n.Size
		if budget < 0 {
			return nil, errAttributesSize
		}
		name := tree.Join(parent, n.Name)
		if text, err := tree.Read(root, name, n.Size); err == nil { // git, too, skips one that it cannot read
			found[name] = text
		}
	}
	return found, nil
}

// attributesOf reads the attribute files of a commit.
func (w *Work) attributesOf(ctx context.Context, blobs *git.Blobs, commit string) (Attributes, error) {
	files, err := diff(ctx, w.scratch, git.EmptyTree(commit), commit, ":(glob)**/"+attributesName)
	if err != nil {
		return nil, err
	}
	found := Attributes{}
	budget := int64(maxAttributes)
	for _, file := range files {
		if !file.IsFile() {
			continue
		}
		content, size, err := blobs.Open(file.ID)
		if err != nil {
			continue // a partial clone has not fetched it
		}
		budget -= size
		if budget < 0 {
			return nil, errAttributesSize
		}
		text, err := io.ReadAll(content)
		if err != nil {
			return nil, err
		}
		found[file.Path] = string(text)
	}
	return found, nil
}

// mayFilter reports whether any path can have a filter under these attributes.
func (r *Repo) mayFilter(attributes Attributes) bool {
	texts := slices.AppendSeq([]string{r.UserAttributes, r.Files[infoAttributes]}, maps.Values(attributes))
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, "filter=") })
}

// filtersOf returns the name of the filter of each path that has one under any of these sets of attributes,
// each with the repository's own and the user's. So no edit of the attributes takes a file's filter away.
func (r *Repo) filtersOf(ctx context.Context, paths []string, sets ...Attributes) (map[string]string, error) {
	filters := map[string]string{}
	for i, attributes := range sets {
		isRepeat := slices.ContainsFunc(sets[:i], func(other Attributes) bool { return maps.Equal(other, attributes) })
		if isRepeat || len(paths) == 0 || !r.mayFilter(attributes) {
			continue
		}
		out, err := r.checkAttr(ctx, attributes, paths)
		if err != nil {
			return nil, fmt.Errorf("find the files that have a filter: %w", err)
		}
		maps.Copy(filters, git.ParseFilters(out))
	}
	return filters, nil
}

// checkAttr asks git in a repository that has attribute files and nothing else.
func (r *Repo) checkAttr(ctx context.Context, attributes Attributes, paths []string) (string, error) {
	dir, remove, err := disk.TempDir()
	if err != nil {
		return "", err
	}
	defer remove()
	config := git.Config{{Key: "core.attributesfile", Value: path.Join(dir, "git", userAttributesFile)}}
	if value := r.Config.Get("core.ignorecase"); value != "" {
		config = append(config, git.Setting{Key: "core.ignorecase", Value: value})
	}
	gitDir, err := git.Create(path.Join(dir, "git"), map[string]string{
		"config": config.String(), infoAttributes: r.Files[infoAttributes], userAttributesFile: r.UserAttributes,
	})
	if err != nil {
		return "", err
	}
	workTree := path.Join(dir, "work")
	if err := attributes.write(workTree); err != nil {
		return "", err
	}
	var out strings.Builder
	cmd := gitDir.Command(ctx, "check-attr", "-z", "--stdin", "filter")
	cmd.Dir = workTree
	cmd.Env = append(cmd.Env, "GIT_WORK_TREE="+workTree)
	cmd.Stdin = strings.NewReader(strings.Join(paths, "\x00") + "\x00")
	cmd.Stdout = &out
	err = git.Wait(cmd, "check-attr")
	return out.String(), err
}

// write puts the files in a new directory, which no path that the sandbox chose can leave.
func (a Attributes) write(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, text := range a {
		if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
			return err
		}
		if err := root.WriteFile(name, []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}
