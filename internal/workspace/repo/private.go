package repo

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
)

// The identity of commits in a repository whose user has none.
const (
	StandInName  = "sandboxrun"
	StandInEmail = "sandboxrun@example.invalid"
)

// Files of ours in the sandbox's git directory.
const (
	filterFile         = "filter"
	userAttributesFile = "user-attributes"
)

// HasIdentity reports whether the user's name and email are both set.
func (r *Repo) HasIdentity() bool {
	return r.Config.Get("user.name") != "" && r.Config.Get("user.email") != ""
}

// A View says how the sandbox sees a repository.
type View struct {
	// These are the paths inside the sandbox of its git directory, of Repo.Forms and of Repo.Shown.
	GitDir, Forms string
	Objects       []string
	// Hidden holds the paths in the work tree that the sandbox sees as empty.
	// Tracked holds those of them that the index has, or has files below.
	Hidden, Tracked []string
}

// MakePrivate makes the sandbox's git directory at dir.
func (r *Repo) MakePrivate(ctx context.Context, dir string, view View) error {
	files := maps.Clone(r.Files)
	files["HEAD"] = r.Head + "\n"
	filters := r.filterConfig(view.Forms)
	if len(filters) > 0 {
		files[filterFile] = filterScript
	}
	config := slices.Concat(r.privateConfig(), filters)
	if r.UserAttributes != "" {
		files[userAttributesFile] = r.UserAttributes
		config = append(config, git.Setting{Key: "core.attributesfile", Value: view.GitDir + "/" + userAttributesFile})
	}
	files["config"] = config.String()
	files["packed-refs"] = packRefs(r.Refs)
	files["objects/info/alternates"] = lines(view.Objects)
	// Otherwise `git add -A` would stage a hidden file as empty, and `git clean` would trip on it.
	exclude := r.Excludes
	for _, name := range view.Hidden {
		exclude += "/" + escapeIgnore.Replace(name) + "\n"
	}
	files["info/exclude"] = exclude
	if _, err := git.Create(dir, files); err != nil {
		return err
	}
	if err := r.skipWorktree(ctx, dir, view.Tracked); err != nil {
		return err
	}
	return r.dateIndex(dir)
}

var escapeIgnore = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")

// skipWorktree makes git take the index's word for the files at and below these paths.
func (r *Repo) skipWorktree(ctx context.Context, dir string, paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	var names strings.Builder
	isHidden := Within(paths)
	r.eachEntry(func(e entry) {
		if e.stage == 0 && isHidden(e.path) {
			names.WriteString(e.path + "\x00")
		}
	})
	return r.rewriteIndex(ctx, filepath.Join(dir, indexFile), names.String(), "--skip-worktree", "-z", "--stdin")
}

// dateIndex gives a rewritten index the time of the host's. Git trusts the stat
// data of files that are older than the index, and we have checked none.
func (r *Repo) dateIndex(dir string) error {
	err := os.Chtimes(filepath.Join(dir, indexFile), r.IndexTime, r.IndexTime)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (r *Repo) privateConfig() git.Config {
	config := git.Config{{Key: "user.name", Value: StandInName}, {Key: "user.email", Value: StandInEmail}}
	for _, s := range r.Config {
		if s.Key != "extensions.refstorage" && s.Key != "core.bare" {
			config = append(config, s)
		}
	}
	return append(config,
		// Owners and inodes differ in a copy and behind an idmapped mount.
		git.Setting{Key: "core.checkstat", Value: "minimal"},
		git.Setting{Key: "core.trustctime", Value: "false"},
		git.Setting{Key: "sparse.expectfilesoutsideofpatterns", Value: "true"},
		git.Setting{Key: "core.logallrefupdates", Value: "true"}, // to find the commits that no branch leads to
		git.Setting{Key: "gc.auto", Value: "0"},
		git.Setting{Key: "maintenance.auto", Value: "false"},
	)
}

func packRefs(refs map[string]string) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		text.WriteString(refs[name] + " " + name + "\n")
	}
	return text.String()
}
