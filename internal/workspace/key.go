package workspace

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A keyer hashes what a snapshot depends on in the workdir. Like the set-up, it sees no ignored file.
type keyer struct {
	hash    hash.Hash
	root    *os.Root
	matched map[int]bool
}

// key names the snapshot for these settings and files. It warns of each pattern that matches no file.
func (s *survey) key(settings string, patterns []string) (key string, warnings []string, err error) {
	k := keyer{hash: sha256.New(), matched: map[int]bool{}}
	if k.root, err = os.OpenRoot(s.dir); err != nil {
		return "", nil, err
	}
	defer k.root.Close()
	fmt.Fprintf(k.hash, "%q %q %v %q\n", settings, s.dir, s.tree.Owner, s.tree.Above)
	k.addIgnoreRules(".", s.tree.Root)
	for i, text := range patterns {
		pattern, _ := pathrule.Parse("/" + strings.TrimSpace(text)) // Validate has parsed it
		if err := k.addFiles(i, ".", s.tree.Root, pathrule.List{pattern}.Start(), false); err != nil {
			return "", nil, err
		}
		if !k.matched[i] {
			warnings = append(warnings, fmt.Sprintf("setup.cache: %q matches no file that git does not ignore, "+
				"so it renews no snapshot: write the path from the top of the workdir", text))
		}
	}
	return fmt.Sprintf("%.16x", k.hash.Sum(nil)), warnings, nil
}

// addIgnoreRules adds the rules that decide what a snapshot holds.
func (k keyer) addIgnoreRules(path string, dir *tree.Node) {
	if file := dir.Child(".gitignore"); dir.Ignore != nil && (file == nil || !file.Ignored) {
		fmt.Fprintf(k.hash, "%q ignores %q %q\n", path, dir.Ignore.Gitignore, dir.Ignore.Excludes)
	}
	for _, n := range dir.Children {
		if n.IsDir() && !n.Ignored {
			k.addIgnoreRules(tree.Join(path, n.Name), n)
		}
	}
}

// addFiles adds the files that the i-th pattern matches below dir, or with all every one.
func (k keyer) addFiles(i int, path string, dir *tree.Node, rules pathrule.Cursor, all bool) error {
	for _, n := range dir.Children {
		_, named := rules.Match(n.Name, n.IsDir())
		var err error
		switch {
		case n.Ignored || tree.IsGit(n.Name):
		case n.IsDir():
			err = k.addFiles(i, tree.Join(path, n.Name), n, rules.Enter(n.Name), all || named)
		case (all || named) && n.Special() == "":
			k.matched[i] = true
			err = k.addFile(tree.Join(path, n.Name), n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addFile follows a link as far as it stays in the workdir.
func (k keyer) addFile(name string, n *tree.Node) error {
	content := sha256.New()
	file, err := tree.Open(k.root, name)
	if err == nil {
		_, err = io.Copy(content, file)
		_ = file.Close()
	}
	if err != nil && !n.IsLink() {
		return fmt.Errorf("setup.cache: %w", err)
	}
	fmt.Fprintf(k.hash, "%q %q %t %x\n", name, n.Link, n.Mode&0o100 != 0, content.Sum(nil))
	return nil
}
