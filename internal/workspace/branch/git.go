package branch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandboxrun/sandboxrun/internal/workspace/git"
	"github.com/sandboxrun/sandboxrun/internal/workspace/repo"
	"github.com/sandboxrun/sandboxrun/internal/workspace/tree"
)

// A userGit is git with the user's own settings, as the repository's owner, and without hooks.
// It is a value: a copy with more settings or variables leaves the first as it was.
type userGit struct {
	owner   tree.Owner
	dir     string
	env     []string
	options []string
}

var (
	// redirects would point git at another repository, or let it trust another user's.
	redirects = regexp.MustCompile(
		`^(GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|NAMESPACE|PREFIX|(ALTERNATE_)?OBJECT_\w+)|SUDO_UID)=`)
	// sharedWithOwner are all of root's variables that another user's filters get to see.
	sharedWithOwner = regexp.MustCompile(`^(PATH|HOME|TZ|EMAIL|GIT_(AUTHOR|COMMITTER)_\w+|GIT_CONFIG_(NO)?SYSTEM)=`)
)

func newUserGit(top string, owner tree.Owner) userGit {
	g := userGit{owner: owner, dir: top, env: slices.DeleteFunc(os.Environ(), redirects.MatchString)}
	if g.isOther() {
		g.env = slices.DeleteFunc(g.env, func(variable string) bool { return !sharedWithOwner.MatchString(variable) })
		if account, err := user.LookupId(strconv.Itoa(owner.UID)); err == nil {
			g.env = append(g.env, "HOME="+account.HomeDir, "USER="+account.Username)
		}
	}
	return g.withEnv("LC_ALL=C", "GIT_NO_REPLACE_OBJECTS=1", "GIT_OPTIONAL_LOCKS=0", "GIT_TERMINAL_PROMPT=0").with(
		"core.hooksPath="+os.DevNull, "core.fsmonitor=false",
		// These would leave files of our index in the git directory, or keep paths out of it.
		"core.splitIndex=false", "core.untrackedCache=false", "core.sparseCheckout=false", "core.ignoreStat=false",
		// The files that git reads and writes are ours, wherever the work tree lies.
		"core.fileMode=true", "core.symlinks=true",
	)
}

func (g userGit) isOther() bool { return g.owner.IsOther() && g.owner.UID != 0 }

func (g userGit) with(settings ...string) userGit {
	g.options = slices.Clone(g.options)
	for _, setting := range settings {
		g.options = append(g.options, "-c", setting)
	}
	return g
}

func (g userGit) withEnv(variables ...string) userGit {
	g.env = slices.Concat(g.env, variables)
	return g
}

func (g userGit) run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", slices.Concat(g.options, args)...)
	cmd.Dir = g.dir
	cmd.Env = g.env
	cmd.Stdin = stdin
	cmd.Stdout = stdout
	if g.isOther() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(g.owner.UID), Gid: uint32(g.owner.GID)}}
	}
	return git.Wait(cmd, args[0])
}

func (g userGit) output(ctx context.Context, input string, args ...string) (string, error) {
	var out strings.Builder
	err := g.run(ctx, strings.NewReader(input), &out, args...)
	return out.String(), err
}

// id runs a command that prints one object's id.
func (g userGit) id(ctx context.Context, input string, args ...string) (string, error) {
	out, err := g.output(ctx, input, args...)
	return strings.TrimSpace(out), err
}

func (g userGit) do(ctx context.Context, input string, args ...string) error {
	return g.run(ctx, strings.NewReader(input), nil, args...)
}

// commitOf returns the commit that a name leads to, or "".
func (g userGit) commitOf(ctx context.Context, name string) string {
	id, _ := g.id(ctx, "", "rev-parse", "--quiet", "--verify", name+"^{commit}")
	return id
}

func (g userGit) diff(ctx context.Context, from, to string) ([]git.Difference, error) {
	raw, err := g.output(ctx, "", "diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none", from, to, "--")
	return git.ParseRaw(raw), err
}

// A Repository is one that is to get branches.
type Repository struct {
	top string
	// prefix is the path from top to the directory that patches are for.
	prefix   string
	located  *repo.Repo
	git      userGit
	settings git.Config
}

// Open finds the repository that dir lies in.
func Open(ctx context.Context, dir string) (*Repository, error) {
	r := &Repository{top: dir}
	info, err := os.Lstat(filepath.Join(dir, ".git"))
	for err != nil {
		if r.top == "/" {
			return nil, fmt.Errorf("%s is in no git repository: name one with -C, or leave out --branch", dir)
		}
		r.top = filepath.Dir(r.top)
		info, err = os.Lstat(filepath.Join(r.top, ".git"))
	}
	r.prefix, _ = filepath.Rel(r.top, dir) // both are absolute
	if r.located, err = repo.Locate(r.top, "."); err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(r.top, ".git"), err)
	}
	r.git = newUserGit(r.top, tree.OwnerOf(info))
	// Only a git that finds the repository by itself checks whose it is.
	if err := r.git.do(ctx, "", "rev-parse", "--git-dir"); err != nil {
		return nil, fmt.Errorf("user %d, who owns the repository at %s, cannot use it here: %w", r.git.owner.UID, r.top, err)
	}
	list, err := r.git.output(ctx, "", "config", "--list", "-z", "--show-origin")
	if err != nil {
		return nil, err
	}
	r.settings = git.ParseList(list)
	return r, r.completeIdentity(ctx)
}

// completeIdentity gives a git that has none the identity that the sandbox's commits get.
func (r *Repository) completeIdentity(ctx context.Context) error {
	if err := r.located.LoadConfig(ctx); err != nil {
		return err
	}
	if r.settings.Get("user.name") == "" {
		r.git = r.git.with("user.name=" + cmp.Or(r.located.Config.Get("user.name"), repo.StandInName))
	}
	if r.settings.Get("user.email") == "" {
		r.git = r.git.with("user.email=" + cmp.Or(r.located.Config.Get("user.email"), os.Getenv("EMAIL"), repo.StandInEmail))
	}
	return nil
}
